/* Keeps LIST replies as they came, with an index into them. */
#include "client/remote/listing.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/base/hash.h"

#define RESTARTS_MAX 100
#define PLACES_PER_NAME 2

struct listing_chunk {
	struct listing_chunk *next;
	uint64_t fetched_at;
	size_t size;
	char bytes[];
};

struct listed {
	const struct listing_chunk *chunk;
	size_t offset;
	uint64_t place;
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
		listing->size += (capacity - listing->capacity) * sizeof(*entries);
		listing->entries = entries;
		listing->capacity = capacity;
	}
	listing->entries[listing->count++] = listed;
	return 0;
}

static int add_all(struct listing *listing, const struct listing_chunk *chunk, bool placed)
{
	struct wire_entry entry;

	for (size_t offset = 0; offset < chunk->size;) {
		int size = wire_decode_entry(chunk->bytes + offset, chunk->size - offset, &entry);
		int error = size < 0 || (placed && !entry.place)
				    ? -EIO
				    : add(listing, &entry,
					  (struct listed){ chunk, offset, entry.place });

		if (error)
			return error;
		offset += size;
	}
	return 0;
}

static void note_version(struct listing *listing, const struct wire_reply *reply)
{
	if (!listing->begun && reply->body == WIRE_BODY_ATTRIBUTES) {
		listing->directory = reply->attributes;
		listing->of_one_version = reply->attributes.flags & WIRE_SETTLED;
	}
	listing->begun = true;
	listing->of_one_version &= reply->version == wire_version(&listing->directory);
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

	error = add_all(listing, chunk, request->flags & WIRE_PLACES);
	if (error || listing->count == before) {
		listing->count = before;
		free(chunk);
	} else {
		listing->chunks = chunk;
		listing->size += sizeof(*chunk) + chunk->size;
		listing->restarts = 0;
	}
	if (!error) {
		note_version(listing, &request->reply);
		listing->cursor = request->reply.position;
		listing->complete = !listing->cursor;
	}
	return error;
}

bool listing_seek(const struct listing *listing, uint64_t place, size_t *index)
{
	size_t hint = *index && *index <= listing->count ? *index - 1 : 0;

	for (size_t i = 0; i < listing->count; i++) {
		size_t each = hint + i - (hint + i < listing->count ? 0 : listing->count);

		if (listing->entries[each].place == place) {
			*index = each + 1;
			return true;
		}
	}
	return false;
}

bool listing_suffices(const struct listing *listing, size_t index)
{
	return listing->complete ||
	       (index < listing->count && listing->count >= listing->count_wanted);
}

struct folded_name {
	char bytes[WIRE_NAME_MAX];
	size_t length;
	bool ascii;
};

static void fold_case(struct folded_name *folded, const char *name, size_t length)
{
	folded->length = length;
	folded->ascii = true;
	for (size_t i = 0; i < length; i++) {
		folded->bytes[i] =
			(char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] | 0x20 : name[i]);
		folded->ascii &= !(name[i] & 0x80);
	}
}

static size_t place_count(const struct listing *listing)
{
	return PLACES_PER_NAME * listing->count + 1;
}

static size_t first_place(const struct listing *listing, const struct folded_name *name)
{
	return hash64(0, name->bytes, name->length) % place_count(listing);
}

int listing_index(struct listing *listing)
{
	struct folded_name name;
	struct wire_entry entry;

	free(listing->seen);
	listing->seen = NULL;
	listing->places = calloc(place_count(listing), sizeof(*listing->places));
	if (!listing->places)
		return -ENOMEM;
	listing->size += place_count(listing) * sizeof(*listing->places);
	listing->all_ascii = true;
	for (size_t index = 0, place; index < listing->count; index++) {
		listing_entry(listing, index, &entry);
		fold_case(&name, entry.name, entry.name_length);
		listing->all_ascii &= name.ascii;
		listing->directories += S_ISDIR(entry.attributes.mode);
		for (place = first_place(listing, &name); listing->places[place];)
			place = (place + 1) % place_count(listing);
		listing->places[place] = index + 1;
	}
	return 0;
}

/* Beyond ASCII, only the file system knows which names it takes for the same. */
enum listing_verdict listing_find(const struct listing *listing, const char *name, size_t *index)
{
	struct folded_name wanted, other;
	struct wire_entry entry;
	bool sure;

	fold_case(&wanted, name, strlen(name));
	sure = wanted.ascii && listing->all_ascii;
	for (size_t place = first_place(listing, &wanted); listing->places[place];
	     place = (place + 1) % place_count(listing)) {
		*index = listing->places[place] - 1;
		listing_entry(listing, *index, &entry);
		if (entry.name_length != wanted.length)
			continue;
		if (!memcmp(entry.name, name, wanted.length))
			return NAME_LISTED;
		fold_case(&other, entry.name, entry.name_length);
		sure &= memcmp(other.bytes, wanted.bytes, wanted.length) != 0;
	}
	return sure ? NAME_MISSING : NAME_UNKNOWN;
}

void listing_reset(struct listing *listing)
{
	for (struct listing_chunk *chunk = listing->chunks, *next; chunk; chunk = next) {
		next = chunk->next;
		free(chunk);
	}
	free(listing->entries);
	free(listing->places);
	free(listing->seen);
	*listing = (struct listing){};
}
