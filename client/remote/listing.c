/* Keeps LIST replies as they came, with an index into them. */
#include "client/remote/listing.h"

#include <errno.h>
#include <stdlib.h>

#define RESTARTS_MAX 100

struct listing_chunk {
	struct listing_chunk *next;
	uint64_t fetched_at;
	size_t size;
	char bytes[];
};

struct listed {
	const struct listing_chunk *chunk;
	size_t offset;
};

struct listed_name {
	const char *bytes;
	size_t length;
};

uint64_t listing_entry(const struct listing *listing, size_t index, struct wire_entry *entry)
{
	const struct listed *listed = &listing->entries[index];

	wire_decode_entry(listed->chunk->bytes + listed->offset,
			  listed->chunk->size - listed->offset, entry);
	return listed->chunk->fetched_at;
}

static int compare_names(const void *left, const void *right)
{
	const struct listed_name *one = left, *other = right;

	if (one->length != other->length)
		return one->length < other->length ? -1 : 1;
	return memcmp(one->bytes, other->bytes, one->length);
}

static int restart(struct listing *listing)
{
	struct wire_entry entry;

	if (++listing->restarts > RESTARTS_MAX)
		return -EIO;
	/* A slow reader would lose its place at every request, and pay for all before it each time.
	 */
	if (listing->count >= listing->count_wanted)
		listing->count_wanted = 2 * listing->count;
	free(listing->seen);
	listing->seen_count = 0;
	listing->seen = calloc(listing->count + 1, sizeof(*listing->seen));
	if (!listing->seen)
		return -ENOMEM;
	for (; listing->seen_count < listing->count; listing->seen_count++) {
		listing_entry(listing, listing->seen_count, &entry);
		listing->seen[listing->seen_count] =
			(struct listed_name){ entry.name, entry.name_length };
	}
	qsort(listing->seen, listing->seen_count, sizeof(*listing->seen), compare_names);
	listing->cursor = 0;
	return 0;
}

static int add(struct listing *listing, const struct wire_entry *entry, struct listed listed)
{
	struct listed_name name = { entry->name, entry->name_length };

	if (listing->seen &&
	    bsearch(&name, listing->seen, listing->seen_count, sizeof(name), compare_names))
		return 0;
	if (listing->count == LISTING_ENTRIES_MAX)
		return -EOVERFLOW;
	if (listing->count == listing->capacity) {
		size_t capacity = MAX(2 * listing->capacity, 64);
		struct listed *entries = reallocarray(listing->entries, capacity, sizeof(*entries));

		if (!entries)
			return -ENOMEM;
		listing->entries = entries;
		listing->capacity = capacity;
	}
	listing->entries[listing->count++] = listed;
	return 0;
}

static int add_all(struct listing *listing, const struct listing_chunk *chunk)
{
	struct wire_entry entry;

	for (size_t offset = 0; offset < chunk->size;) {
		int size = wire_decode_entry(chunk->bytes + offset, chunk->size - offset, &entry);
		int error =
			size < 0 ? -EIO : add(listing, &entry, (struct listed){ chunk, offset });

		if (error)
			return error;
		offset += size;
	}
	return 0;
}

int listing_absorb(struct listing *listing, const struct request *request, uint64_t fetched_at)
{
	size_t before = listing->count;
	struct listing_chunk *chunk;
	int error;

	if (request->error)
		return request->error == -ECURSORLOST ? restart(listing) : request->error;
	if (!request->received && request->reply.position)
		return -EIO;
	chunk = malloc(sizeof(*chunk) + request->received);
	if (!chunk)
		return -ENOMEM;
	*chunk = (struct listing_chunk){ listing->chunks, fetched_at, request->received };
	memcpy(chunk->bytes, request->buffer, chunk->size);

	error = add_all(listing, chunk);
	if (error || listing->count == before) {
		listing->count = before;
		free(chunk);
	} else {
		listing->chunks = chunk;
		listing->restarts = 0;
	}
	if (!error) {
		listing->cursor = request->reply.position;
		listing->complete = !listing->cursor;
	}
	return error;
}

bool listing_suffices(const struct listing *listing, size_t index)
{
	return listing->complete ||
	       (index < listing->count && listing->count >= listing->count_wanted);
}

void listing_reset(struct listing *listing)
{
	for (struct listing_chunk *chunk = listing->chunks, *next; chunk; chunk = next) {
		next = chunk->next;
		free(chunk);
	}
	free(listing->entries);
	free(listing->seen);
	*listing = (struct listing){};
}
