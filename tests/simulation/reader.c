/* The judge: right bytes, or an error that this very request has a reason for. */
#include "tests/simulation/reader.h"

#include <errno.h>
#include <stdlib.h>

#include "tests/simulation/world.h"
#include "tests/support/chance.h"

#define POISON 0x5a
#define GUARD_SIZE 64
#define LATENESS_MAX SECOND

struct outcomes outcomes;

static bool is_poison(const char *bytes, size_t size)
{
	return !size || (bytes[0] == POISON && !memcmp(bytes, bytes + 1, size - 1));
}

static uint64_t length_within(const struct request *request, const struct known_file *file)
{
	return MIN(request->length, file->size - MIN(file->size, request->offset));
}

static bool wants_bad_byte(const struct request *request, struct known_file file)
{
	return weather.bad_byte &&
	       weather.bad_byte - request->offset < length_within(request, &file);
}

static void judge_error(struct reader *reader)
{
	const struct request *request = &reader->request;
	struct known_file now = file_now(reader->file_index);

	switch (-request->error) {
	case EIO:
		assert(wants_bad_byte(request, now));
		outcomes.failed++;
		break;
	case ETIMEDOUT:
		assert(request->deadline && request->deadline <= clock_now());
		outcomes.timed_out++;
		break;
	case ECANCELED:
		assert(reader->abandoned);
		outcomes.cancelled++;
		break;
	case ESTALE:
		assert(request->operation == WIRE_READ && reader->file.version != now.version);
		reader->opened = false;
		outcomes.stale++;
		break;
	default:
		assert(request->error == -ESHUTDOWN && reader->queue_is_ending);
	}
}

static void judge_bytes(const struct reader *reader)
{
	const struct request *request = &reader->request;

	assert(request->received == length_within(request, &reader->file));
	assert(!memcmp(reader->buffer, reader->file.bytes + MIN(request->offset, reader->file.size),
		       request->received));
	outcomes.bytes += request->received;
}

static void judge_open(struct reader *reader)
{
	const struct wire_attributes *attributes = &reader->request.reply.attributes;
	struct known_file found = file_of_size(reader->file_index, attributes->size);

	assert(found.version >= reader->file.version && "an open saw an old version");
	reader->file = found;
	reader->identity = attributes->identity;
	reader->opened = true;
	judge_bytes(reader);
}

static void judge_listing(struct reader *reader)
{
	struct listing *listing = &reader->listing;
	int error = listing_absorb(listing, &reader->request, 0);
	uint64_t seen = 0;

	assert(!error || listing->restarts > 100);
	if (!listing->complete && !error)
		return;
	for (size_t i = 0; i < listing->count; i++) {
		struct wire_entry entry;
		char name[WIRE_NAME_MAX + 1] = "";

		listing_entry(listing, i, &entry);
		seen |= 1ULL << strtoul(memcpy(name, entry.name, entry.name_length), NULL, 10);
	}
	assert(error || (listing->count == FOLDER_NAMES && seen == (1ULL << FOLDER_NAMES) - 1));
	outcomes.listings += !error;
	listing_reset(listing);
}

static void done(struct request *request)
{
	struct reader *reader = container_of(request, struct reader, request);

	assert(reader->busy && "a request was completed twice");
	assert(!is_on_loan(reader->buffer, READER_BUFFER_SIZE) && "a link can still write here");
	assert(is_poison(reader->buffer + request->length, GUARD_SIZE));
	assert(!request->deadline || clock_now() <= request->deadline + LATENESS_MAX);
	reader->busy = false;
	outcomes.requests++;

	if (request->operation == WIRE_LIST && (!request->error || request->error == -ECURSORLOST))
		judge_listing(reader);
	else if (request->error)
		judge_error(reader);
	else if (request->operation == WIRE_OPEN)
		judge_open(reader);
	else if (request->operation == WIRE_READ)
		judge_bytes(reader);
	else
		assert(request->received == strlen(LINK_TARGET) &&
		       !memcmp(reader->buffer, LINK_TARGET, request->received));

	reader->poisoned = request->length;
	memset(reader->buffer, POISON, reader->poisoned);
	if (!reader->stopping)
		loop_set_timer(reader->queue->loop, &reader->pause,
			       clock_now() + 10 * MICROSECOND +
				       chance_scale(reader->longest_pause));
}

static struct request choose_read(struct reader *reader)
{
	bool open = !reader->opened || chance_one_in(16);
	struct request request = { open ? WIRE_OPEN : WIRE_READ, chance_one_in(2) ? WIRE_AHEAD : 0,
				   reader->identity };

	if (open) {
		reader->opened = false;
		reader->file_index = chance_between(0, FILE_COUNT - 1);
		reader->file = file_now(reader->file_index);
	}
	request.path = reader->file.path;
	request.offset = chance_between(0, reader->file.size + 10);
	request.length = chance_scale(reader->longest_read);
	/* The ends of blocks, and whole ones. */
	if (chance_one_in(4)) {
		request.offset = round_up(request.offset, MIB);
		request.offset -= chance_scale(MIN(request.offset, request.length));
	}
	if (chance_one_in(16))
		request.length = MIN(reader->longest_read, MIB);
	if (open)
		request.length = wire_first_piece(request.offset, request.length);
	else if (chance_one_in(4))
		request.piece = chance_between(request.length / 4, request.length);
	return request;
}

static struct request choose_request(struct reader *reader)
{
	if (chance_one_in(reader->listing.count ? 2 : 100))
		return (struct request){ WIRE_LIST, .path = "tree/folder",
					 .offset = reader->listing.cursor,
					 .length = chance_between(WIRE_ENTRY_MAX, 4 * KIB) };
	if (chance_one_in(50))
		return (struct request){ WIRE_READLINK, .path = "tree/link", .length = PATH_MAX };
	return choose_read(reader);
}

static void submit(struct task *task)
{
	struct reader *reader = container_of(task, struct reader, pause.task);
	struct request *request = &reader->request;

	assert(is_poison(reader->buffer, reader->poisoned) && "a write came after the completion");
	*request = choose_request(reader);
	request->buffer = reader->buffer;
	request->region = reader->region;
	request->abandoned = &reader->abandoned;
	request->done = done;
	if (chance_one_in(reader->deadline_rate))
		request->deadline = clock_now() + chance_scale(5 * SECOND);
	memset(reader->buffer, POISON, request->length + GUARD_SIZE);
	reader->abandoned = chance_one_in(10);
	reader->busy = true;
	queue_submit(reader->queue, request);
}

void reader_start(struct reader *reader)
{
	reader->longest_read = MIN(reader->longest_read, READER_BUFFER_SIZE - GUARD_SIZE);
	task_init(&reader->pause.task, submit);
	loop_defer(reader->queue->loop, &reader->pause.task);
}

void reader_stop(struct reader *reader)
{
	reader->stopping = true;
	task_cancel(&reader->pause.task);
}

void reader_destroy(struct reader *reader)
{
	assert(!reader->busy && "a request was never completed");
	assert(is_poison(reader->buffer, reader->poisoned));
	listing_reset(&reader->listing);
}
