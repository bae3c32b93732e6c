/*
 * Counts references and bytes. A listing is on the list, with one reference, while it has a keeper
 * or a holder. The one that was used least recently goes first.
 */
#include "client/fs/kept.h"

#include <stdlib.h>

struct shared_listing *shared_listing_create(uint64_t asked_at, bool names_only)
{
	struct shared_listing *shared = malloc(sizeof(*shared));

	if (!shared)
		return NULL;
	*shared = (struct shared_listing){ .asked_at = asked_at,
					   .names_only = names_only,
					   .references = 1 };
	list_init(&shared->holders);
	list_init(&shared->entry);
	return shared;
}

void shared_listing_release(struct shared_listing *shared)
{
	if (!shared || --shared->references)
		return;
	listing_reset(&shared->listing);
	free(shared->report);
	free(shared);
}

static void evict(struct kept_listings *kept, struct shared_listing *shared)
{
	struct listing_holder *holder;

	while ((holder = list_pop(&shared->holders, struct listing_holder, entry)))
		holder->shared = NULL;
	if (shared->keeper)
		*shared->keeper = NULL;
	shared->keeper = NULL;
	list_remove(&shared->entry);
	kept->size -= shared->counted;
	shared->counted = 0;
	shared_listing_release(shared);
}

static void evict_if_unwanted(struct kept_listings *kept, struct shared_listing *shared)
{
	if (!shared->keeper && list_empty(&shared->holders))
		evict(kept, shared);
}

void kept_set_limit(struct kept_listings *kept, size_t limit)
{
	kept->limit = limit;
	while (kept->size > limit)
		evict(kept, list_pop(&kept->by_use, struct shared_listing, entry));
}

static void count(struct kept_listings *kept, struct shared_listing *shared)
{
	size_t size = sizeof(*shared) + shared->listing.size;

	shared->references += !list_linked(&shared->entry);
	kept->size += size - shared->counted;
	shared->counted = size;
	kept_touch(kept, shared);
	if (size > kept->limit)
		evict(kept, shared);
	kept_set_limit(kept, kept->limit);
}

void kept_drop(struct kept_listings *kept, struct shared_listing **keeper)
{
	struct shared_listing *shared = *keeper;

	if (!shared)
		return;
	*keeper = NULL;
	shared->keeper = NULL;
	evict_if_unwanted(kept, shared);
}

void kept_add(struct kept_listings *kept, struct shared_listing **keeper,
	      struct shared_listing *shared)
{
	kept_drop(kept, keeper);
	*keeper = shared;
	shared->keeper = keeper;
	count(kept, shared);
}

void kept_hold(struct kept_listings *kept, struct listing_holder *holder,
	       struct shared_listing *shared)
{
	struct shared_listing *before = holder->shared;

	if (before)
		list_remove(&holder->entry);
	holder->shared = shared;
	if (shared)
		list_append(&shared->holders, &holder->entry);
	if (before)
		evict_if_unwanted(kept, before);
	if (shared)
		count(kept, shared);
}

void kept_touch(struct kept_listings *kept, struct shared_listing *shared)
{
	list_move_last(&kept->by_use, &shared->entry);
}
