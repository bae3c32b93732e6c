/* Lends slots within the depth, and so that no export can hold them all. */
#include "client/cache/slots.h"

#include <errno.h>
#include <stdlib.h>

int slots_init(struct slots *slots, struct client *client, size_t size, int node,
	       struct failure *failure)
{
	lock_init(&slots->lock, LOCK_SLOTS);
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

unsigned slots_count_free(struct slots *slots)
{
	struct slot *slot = slots->released ? atomic_exchange(&slots->released, NULL) : NULL;
	struct list *older = slots->free.next;

	assert(lock_held(&slots->lock));
	/* The last one used goes first: it is still in the processor's cache. */
	for (; slot; slot = slot->next_released, slots->free_count++)
		list_append(older, &slot->entry);
	return slots->free_count;
}

struct slot *slots_take_locked(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now)
{
	unsigned reserve = use == SLOT_AHEAD ? slots->count / 4 : 0;
	struct slot *slot;

	assert(lock_held(&slots->lock));
	if (!shares_allow(&slots->lent, lane, 1) ||
	    (use != SLOT_CALL && !shares_within_depth(&slots->reads, lane, slots->depth, now)))
		return NULL;
	while (slots_count_free(slots) <= reserve) {
		if (!slots->reclaim(slots, use))
			return NULL;
	}
	slot = container_of(slots->free.next, struct slot, entry);
	list_remove(&slot->entry);
	slots->free_count--;
	slot->references = 1;
	slot->use = use;
	slot->lane = lane;
	shares_take(&slots->lent, lane, 1, now);
	if (use != SLOT_CALL)
		shares_take(&slots->reads, lane, 1, now);
	slots->peak = MAX(slots->peak, slots->reads.held);
	return slot;
}

struct slot *slots_take(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now)
{
	struct slot *slot;

	lock_take(&slots->lock);
	slot = slots_take_locked(slots, use, lane, now);
	lock_drop(&slots->lock);
	return slot;
}

bool slots_plentiful(struct slots *slots)
{
	bool plentiful;

	lock_take(&slots->lock);
	plentiful =
		slots_count_free(slots) > slots->count / 2 && slots->reads.held <= slots->depth / 2;
	lock_drop(&slots->lock);
	return plentiful;
}

void slots_wait(struct slots *slots, struct claim *claim)
{
	lock_take(&slots->lock);
	list_append(&slots->claims, &claim->entry);
	slots->claimed = true;
	lock_drop(&slots->lock);
}

void slot_returned(struct slots *slots, struct slot *slot, uint64_t now)
{
	lock_take(&slots->lock);
	shares_give_back(&slots->lent, slot->lane, 1, now);
	if (slot->use != SLOT_CALL)
		shares_give_back(&slots->reads, slot->lane, 1, now);
	lock_drop(&slots->lock);
}

void slot_release(struct slots *slots, struct slot *slot)
{
	if (--slot->references)
		return;
	slot->next_released = slots->released;
	while (!atomic_compare_exchange_weak(&slots->released, &slot->next_released, slot))
		;
}

void slots_grant(struct slots *slots, struct fetcher *fetcher, uint64_t now)
{
	const struct claim *refused = NULL;
	struct claim *served;
	struct list granted;

	if (!slots->claimed)
		return;
	list_init(&granted);
	lock_take(&slots->lock);
	list_for_each_safe(claim, &slots->claims, struct claim, entry) {
		bool abandoned = *claim->abandoned;

		claim->slot = abandoned || (refused && refused->lane == claim->lane)
				      ? NULL
				      : slots_take_locked(slots, claim->use, claim->lane, now);
		if (abandoned || claim->slot)
			list_move_last(&granted, &claim->entry);
		else
			refused = claim;
	}
	slots->claimed = refused;
	lock_drop(&slots->lock);
	while ((served = list_pop(&granted, struct claim, entry)))
		served->granted(served, fetcher);
}
