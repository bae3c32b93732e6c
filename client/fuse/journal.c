/*
 * A killed thread still finishes its read(), so no request is lost between the kernel and its
 * place. But fuse_copy_fill() can fault no page in for it, and would fail the request: so each page
 * that a request may reach is written beforehand.
 *
 * Each reader has its own free places, to which any thread returns them.
 */
#include "client/fuse/journal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"

#define NOTED_SIZE offsetof(struct place, arrived_at)
#define LONGEST_REQUEST (16 * KIB) /* but for a batch of FORGETs, whose loss only leaks */

static struct place *place_at(const struct journal *journal, unsigned number)
{
	return &journal->file->places[number - 1];
}

struct fuse_in_header *journal_buffer(void)
{
	struct fuse_in_header *buffer = malloc(REQUEST_BUFFER_SIZE);

	if (buffer)
		explicit_bzero(buffer, LONGEST_REQUEST);
	return buffer;
}

static unsigned take_fresh(struct journal *journal, unsigned reader)
{
	while (journal->fresh < JOURNAL_PLACES) {
		unsigned number = ++journal->fresh, used = journal->file->used;

		if (number > JOURNAL_PLACES || place_at(journal, number)->owner)
			continue;
		while (used < number &&
		       !atomic_compare_exchange_weak(&journal->file->used, &used, number))
			;
		place_at(journal, number)->owner = reader + 1;
		return number;
	}
	return 0;
}

static unsigned first_free(struct journal *journal, unsigned number)
{
	struct journal_reader *reader = &journal->readers[number];

	if (!reader->free)
		reader->free = atomic_exchange(&reader->returned, 0) ?: take_fresh(journal, number);
	return reader->free;
}

static bool gets_answer(const struct fuse_in_header *request)
{
	return request->opcode != FUSE_FORGET && request->opcode != FUSE_BATCH_FORGET &&
	       request->opcode != FUSE_INTERRUPT;
}

static struct caller caller_at(const struct place *place, unsigned number)
{
	return (struct caller){ place->head.unique, place->arrived_at, (pid_t)place->head.pid,
				place->head.uid,    place->descriptor, number };
}

int journal_read(struct journal *journal, unsigned reader, int fd, unsigned descriptor,
		 struct fuse_in_header *buffer, struct caller *caller)
{
	unsigned number = first_free(journal, reader);
	struct place spare, *place = number ? place_at(journal, number) : &spare;
	const struct iovec parts[] = {
		{ place, NOTED_SIZE },
		{ (char *)buffer + NOTED_SIZE, REQUEST_BUFFER_SIZE - NOTED_SIZE },
	};
	ssize_t size;

	place->head.unique = place->arrived_at = 0;
	place->descriptor = descriptor;
	size = readv(fd, parts, ARRAY_SIZE(parts));
	if (size < 0)
		return -errno;
	place->arrived_at = clock_now();
	memcpy(buffer, place, MIN((size_t)size, NOTED_SIZE));
	*caller = caller_at(place, gets_answer(buffer) ? number : 0);
	if (caller->place)
		journal->readers[reader].free = place->next_free;
	return 0;
}

void journal_answered(struct journal *journal, unsigned number)
{
	struct place *place = place_at(journal, number);
	atomic_uint *returned = &journal->readers[place->owner - 1].returned;
	unsigned first = *returned;

	if (!(place->inherited ? --journal->inherited : journal->inherited) &&
	    !journal->file->proven)
		journal->file->proven = true;
	place->inherited = false;
	place->head.unique = 0;
	do
		place->next_free = first;
	while (!atomic_compare_exchange_weak(returned, &first, number));
}

static int compare_uniques(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(uint64_t));
}

/* One that was answered just before the end pins no node or handle, so it must not be served. */
int journal_inherit(struct journal *journal, struct channel *channel)
{
	journal->uniques = calloc(journal->file->used + 1, sizeof(*journal->uniques));
	if (!journal->uniques)
		return -ENOMEM;
	for (unsigned number = 1; number <= journal->file->used; number++) {
		struct place *place = place_at(journal, number);
		struct caller caller = caller_at(place, 0);

		place->inherited = caller.unique && gets_answer(&place->head) &&
				   reply_is_awaited(channel, &caller);
		place->owner = place->inherited;
		place->next_free = 0;
		place->arrived_at = place->arrived_at ?: clock_now();
		if (place->inherited)
			journal->uniques[journal->inherited++] = caller.unique;
	}
	qsort(journal->uniques, journal->inherited, sizeof(uint64_t), compare_uniques);
	return 0;
}

bool journal_has_inherited(const struct journal *journal, uint64_t unique)
{
	return bsearch(&unique, journal->uniques, journal->inherited, sizeof(unique),
		       compare_uniques);
}

bool journal_replay(struct journal *journal, struct fuse_in_header *buffer, struct caller *caller)
{
	for (unsigned number = caller->place + 1; number <= journal->file->used; number++) {
		const struct place *place = place_at(journal, number);

		if (!place->inherited)
			continue;
		/* A name that is cut short by this is too long anyway. */
		memset(buffer, 0, LONGEST_REQUEST);
		memcpy(buffer, place, MIN(place->head.len, NOTED_SIZE));
		*caller = caller_at(place, number);
		return true;
	}
	free(journal->uniques);
	journal->uniques = NULL;
	return false;
}
