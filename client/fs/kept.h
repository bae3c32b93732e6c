/*
 * Listings that outlive the open which fetched them. One that is kept is complete and never changes
 * again, so any number of opens read it without a lock. All else here needs the lock of the tables.
 */
#pragma once

#include "client/remote/listing.h"

/* Of all kept listings together. One that is dropped lives on for the opens that still read it. */
#define KEPT_LISTINGS_SIZE (64 * MIB)

struct shared_listing {
	struct listing listing;
	uint64_t asked_at; /* its first names */
	bool names_only;   /* it lacks the attributes of files */

	unsigned references;
	struct shared_listing **keeper; /* NULL unless it is kept */
	struct list entry;
};

struct kept_listings {
	struct list by_use; /* the least recent first */
	size_t size;
};

/* With one reference, or NULL. This one needs no lock. */
struct shared_listing *shared_listing_create(uint64_t asked_at, bool names_only);
void shared_listing_release(struct shared_listing *shared);

/* Puts it in place of what *@keeper has. That may be set to NULL later, to make room for others. */
void kept_add(struct kept_listings *kept, struct shared_listing **keeper,
	      struct shared_listing *shared);
void kept_drop(struct kept_listings *kept, struct shared_listing **keeper);
void kept_touch(struct kept_listings *kept, struct shared_listing *shared);
