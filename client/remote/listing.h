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

	struct listed_name *seen; /* after a restart: the names from before it, sorted */
	size_t seen_count, count_wanted;
	unsigned restarts; /* since the last new name */
};

/* Takes the outcome of a LIST request, whose attributes were true at @fetched_at. */
int listing_absorb(struct listing *listing, const struct request *request, uint64_t fetched_at);

/* Whether the entry at @index, or the end, can be handed out without another request. */
bool listing_suffices(const struct listing *listing, size_t index);

/* The entry's name lasts as long as the listing. Returns when it was fetched. */
uint64_t listing_entry(const struct listing *listing, size_t index, struct wire_entry *entry);

/* Frees it and makes it ready to begin again. */
void listing_reset(struct listing *listing);
