/* Counts references and bytes. The listing that was used least recently goes first. */
#include "client/fs/kept.h"

#include <stdlib.h>

static size_t size_of(const struct shared_listing *shared)
{
	return sizeof(*shared) + shared->listing.size;
}

struct shared_listing *shared_listing_create(uint64_t asked_at, bool names_only)
{
	struct shared_listing *shared = malloc(sizeof(*shared));

	if (shared)
		*shared = (struct shared_listing){ .asked_at = asked_at,
						   .names_only = names_only,
						   .references = 1 };
	return shared;
}

void shared_listing_release(struct shared_listing *shared)
{
	if (!shared || --shared->references)
		return;
	listing_reset(&shared->listing);
	free(shared);
}

void kept_drop(struct kept_listings *kept, struct shared_listing **keeper)
{
	struct shared_listing *shared = *keeper;

	if (!shared)
		return;
	*keeper = NULL;
	shared->keeper = NULL;
	list_remove(&shared->entry);
	kept->size -= size_of(shared);
	shared_listing_release(shared);
}

void kept_add(struct kept_listings *kept, struct shared_listing **keeper,
	      struct shared_listing *shared)
{
	kept_drop(kept, keeper);
	if (size_of(shared) > KEPT_LISTINGS_SIZE)
		return;
	while (kept->size + size_of(shared) > KEPT_LISTINGS_SIZE)
		kept_drop(kept, list_first(&kept->by_use, struct shared_listing, entry)->keeper);
	*keeper = shared;
	shared->keeper = keeper;
	shared->references++;
	list_append(&kept->by_use, &shared->entry);
	kept->size += size_of(shared);
}

void kept_touch(struct kept_listings *kept, struct shared_listing *shared)
{
	list_move_last(&kept->by_use, &shared->entry);
}
