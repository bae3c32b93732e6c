/*
 * The names of one directory, gathered from LIST replies. Entries keep their index and appear once,
 * also if the server forgets the listing halfway and it has to start again. No I/O, no locks.
 */
#pragma once

#include "client/remote/queue.h"

#define LISTING_ENTRIES_MAX (1U << 24)

/* All zeros is a listing that has not begun. */
struct listing {
	struct listed *entries;
	size_t count, capacity;
	struct listing_chunk *chunks;
	uint64_t cursor; /* the offset of the next LIST request */
	bool complete;
	size_t size; /* of all its memory */

	/* What the first reply showed of the directory, and whether each has found it unchanged. */
	struct wire_attributes directory;
	bool begun, of_one_version;

	uint32_t *places; /* a hash table of indexes plus one; see listing_index() */
	size_t directories;
	bool all_ascii;

	struct listed_name *seen; /* after a restart: the names from before it, sorted */
	size_t seen_count, count_wanted;
	unsigned restarts; /* since the last new name */
};

/* Takes the outcome of a LIST request, whose attributes were true at @fetched_at. */
int listing_absorb(struct listing *listing, const struct request *request, uint64_t fetched_at);

/* Whether the entry at @index, or the end, can be handed out without another request. */
bool listing_suffices(const struct listing *listing, size_t index);

/* Finds the index that follows @place, soonest if that is *@index or a little more. */
bool listing_seek(const struct listing *listing, uint64_t place, size_t *index);

/* The entry's name lasts as long as the listing. Returns when it was fetched. */
uint64_t listing_entry(const struct listing *listing, size_t index, struct wire_entry *entry);

enum listing_verdict {
	NAME_UNKNOWN,
	NAME_LISTED,
	NAME_MISSING, /* even if the file system should ignore case */
};

/* Makes a complete listing ready for listing_find(). */
int listing_index(struct listing *listing);
enum listing_verdict listing_find(const struct listing *listing, const char *name, size_t *index);

/* Frees it and makes it ready to begin again. */
void listing_reset(struct listing *listing);
