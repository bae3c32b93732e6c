/*
 * All listings that wait in memory, within one limit: those that are kept for later opens and
 * lookups, and those that open directories are reading. Any of them may be taken away, since the
 * server can go on from each offset. One that is kept is complete and never changes again, so any
 * number of opens read it without a lock. All else here needs the lock of the tables.
 */
#pragma once

#include "client/remote/listing.h"

/* Of all together, unless the mount is short of memory. */
#define KEPT_LISTINGS_SIZE (64 * MIB)

struct shared_listing {
	struct listing listing;
	uint64_t from;     /* the place that its names follow, or 0 */
	uint64_t asked_at; /* its first names */
	bool names_only;   /* it lacks the attributes of files */
	char *report;      /* text in place of names, whose size the listing has */

	unsigned references;
	struct shared_listing **keeper; /* NULL unless it is kept */
	struct list holders, entry;
	size_t counted;
};

/* How an open directory has a listing between its requests. All zeros holds nothing. */
struct listing_holder {
	struct shared_listing *shared;
	struct list entry;
};

struct kept_listings {
	struct list by_use; /* the least recent first */
	size_t size, limit;
};

/* With one reference, or NULL. This one needs no lock. */
struct shared_listing *shared_listing_create(uint64_t asked_at, bool names_only);
void shared_listing_release(struct shared_listing *shared);

/* Puts it in place of what *@keeper has. That may be set to NULL later, to make room for others. */
void kept_add(struct kept_listings *kept, struct shared_listing **keeper,
	      struct shared_listing *shared);
void kept_drop(struct kept_listings *kept, struct shared_listing **keeper);
/* Likewise for an open directory, also after its listing has grown. @shared may be NULL. */
void kept_hold(struct kept_listings *kept, struct listing_holder *holder,
	       struct shared_listing *shared);
void kept_touch(struct kept_listings *kept, struct shared_listing *shared);
void kept_set_limit(struct kept_listings *kept, size_t limit);
