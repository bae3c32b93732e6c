/* Lends slots within the depth, and so that no export can hold them all. */
#include "client/cache/slots.h"

#include <errno.h>
#include <stdlib.h>

#include "client/fuse/mount.h"

int slots_init(struct slots *slots, struct client *client, size_t size, int node,
	       struct failure *failure)
{
	pthread_mutexattr_t attributes;

	/* It is held for well under a microsecond, which is less than going to sleep takes. */
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
	pthread_mutex_init(&slots->lock, &attributes);
	list_init(&slots->free);
	list_init(&slots->claims);
	slots->depth = client->options.depth;
	slots->count = slots->free_count = size / SLOT_SIZE;
	slots->all = calloc(slots->count, sizeof(*slots->all));
	if (!slots->all || shares_init(&slots->lent, slots->count) ||
	    shares_init(&slots->reads, slots->count) || arena_create(&slots->arena, size, node))
		return fail(failure, -ENOMEM,
			    "cannot get %zu MiB of buffers; give a smaller memory= or depth=",
			    size / MIB);
	for (unsigned i = 0; i < slots->count; i++) {
		slots->all[i].data = slots->arena.base + i * SLOT_SIZE;
		list_init(&slots->all[i].waiters);
		list_append(&slots->free, &slots->all[i].entry);
	}
	slots->region = client_register(client, slots->arena.base, slots->arena.size, failure);
	return MIN(slots->region, 0);
}

void slots_destroy(struct slots *slots)
{
	arena_destroy(&slots->arena);
	shares_destroy(&slots->lent);
	shares_destroy(&slots->reads);
	free(slots->all);
}

void slots_lock(struct slots *slots)
{
	pthread_mutex_lock(&slots->lock);
}

void slots_unlock(struct slots *slots)
{
	pthread_mutex_unlock(&slots->lock);
}

bool slots_admit_read(const struct slots *slots, uint64_t lane, uint64_t now)
{
	return shares_within_depth(&slots->reads, lane, slots->depth, now) &&
	       shares_allow(&slots->lent, lane, 1);
}

bool slots_scarce(const struct slots *slots)
{
	return slots->free_count <= slots->count / 4;
}

bool slots_plentiful(const struct slots *slots)
{
	return slots->free_count > slots->count / 2 && slots->reads.held <= slots->depth / 2;
}

struct slot *slots_take(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now)
{
	struct slot *slot;

	if (use == SLOT_CALL ? !shares_allow(&slots->lent, lane, 1)
			     : !slots_admit_read(slots, lane, now))
		return NULL;
	if (use == SLOT_AHEAD ? slots_scarce(slots) : !slots->free_count && !slots->reclaim(slots))
		return NULL;
	slot = list_pop(&slots->free, struct slot, entry);
	slots->free_count--;
	slot->references = 1;
	slot->use = use;
	slot->lane = lane;
	slot->lent = true;
	shares_take(&slots->lent, lane, 1, now);
	if (use != SLOT_CALL)
		shares_take(&slots->reads, lane, 1, now);
	slots->peak = MAX(slots->peak, slots->reads.held);
	return slot;
}

void slot_returned(struct slots *slots, struct slot *slot, uint64_t now)
{
	slot->lent = false;
	shares_give_back(&slots->lent, slot->lane, 1, now);
	if (slot->use != SLOT_CALL)
		shares_give_back(&slots->reads, slot->lane, 1, now);
}

void slot_release(struct slots *slots, struct slot *slot)
{
	if (--slot->references)
		return;
	list_prepend(&slots->free, &slot->entry); /* the last one used is still in the cache */
	slots->free_count++;
}

void slots_wait(struct slots *slots, struct claim *claim)
{
	list_append(&slots->claims, &claim->entry);
}

void slots_unlock_and_grant(struct slots *slots, struct worker *worker)
{
	const struct claim *refused = NULL;
	struct claim *served;
	struct list granted;

	list_init(&granted);
	list_for_each_safe(claim, &slots->claims, struct claim, entry) {
		claim->slot = NULL;
		if (!*claim->abandoned) {
			if (!refused || refused->lane != claim->lane)
				claim->slot = slots_take(slots, claim->use, claim->lane,
							 worker->loop.now);
			if (!claim->slot) {
				refused = claim;
				continue;
			}
		}
		list_move_last(&granted, &claim->entry);
	}
	slots_unlock(slots);
	while ((served = list_pop(&granted, struct claim, entry)))
		served->granted(served, served->slot, worker);
}
