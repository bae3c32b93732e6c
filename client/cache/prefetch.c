/*
 * Runs share half of the slots equally. When slots run short, a run takes finished ones from those
 * that are idle or over their share. One that gets none reads just what it is asked for, so any
 * number of runs can go on without fetching a byte twice.
 */
#include "client/cache/prefetch.h"

#define IDLE_TIME (2 * SECOND)

static void drop(struct cache *cache, struct window *window, struct slot *slot)
{
	assert(lock_held(window->lock));
	if (slot->unread)
		cache->wasted_bytes += slot->unread;
	list_remove(&slot->entry);
	window->slot_count--;
	slot_release(&cache->slots, slot);
}

/* Moves it to the end of @list, or off all lists. */
static void relist(struct cache *cache, struct window *window, struct list *list)
{
	assert(lock_held(&cache->slots.lock));
	if (window->active != (list == &cache->active))
		cache->active_count += window->active ? -1 : 1;
	window->active = list == &cache->active;
	list_remove(&window->entry);
	if (list)
		list_append(list, &window->entry);
}

/* Takes the slot that its reader needs last, from the first run with more than @keep. */
static bool evict(struct cache *cache, struct list *windows, unsigned keep)
{
	list_for_each_safe(window, windows, struct window, entry) {
		bool ours = lock_held(window->lock), evicted;
		struct slot *last;

		if (!window->slot_count && !window->active)
			relist(cache, window, NULL);
		if (window->slot_count <= keep || (!ours && !lock_try(window->lock)))
			continue;
		last = list_last(&window->slots, struct slot, entry);
		evicted = last && last->references == 1;
		if (evicted) {
			window->fetched_to = last->request.offset;
			drop(cache, window, last);
		}
		if (!ours)
			lock_drop(window->lock);
		if (evicted)
			return true;
	}
	return false;
}

static unsigned fair_share(const struct cache *cache)
{
	return MAX(cache->slots.count / 2 / (cache->active_count ?: 1), 1);
}

static bool reclaim(struct slots *slots, enum slot_use wanted_for)
{
	struct cache *cache = container_of(slots, struct cache, slots);

	return evict(cache, &cache->idle, 0) || evict(cache, &cache->active, fair_share(cache)) ||
	       (wanted_for != SLOT_AHEAD && evict(cache, &cache->active, 0));
}

int cache_init(struct cache *cache, struct client *client, size_t size, int node,
	       struct failure *failure)
{
	const struct options *options = &client->options;
	bool given = options->readahead != SETTING_UNSET;

	cache->bounds.largest = given ? options->readahead : options->depth * SLOT_SIZE;
	/* Whoever gives either of these wants to see it used. */
	cache->bounds.self_tuning = !given && !options->depth_given;
	cache->slots.reclaim = reclaim;
	list_init(&cache->active);
	list_init(&cache->idle);
	return slots_init(&cache->slots, client, size, node, failure);
}

static void move_to(struct cache *cache, struct window *window, struct list *list)
{
	assert(lock_held(window->lock));
	if (!window->may_be_listed)
		return;
	lock_take(&cache->slots.lock);
	relist(cache, window, list);
	lock_drop(&cache->slots.lock);
	window->may_be_listed = list;
}

void prefetch_mark_idle(struct cache *cache, struct window *window)
{
	move_to(cache, window, &cache->idle);
}

void prefetch_clear(struct cache *cache, struct window *window, struct lock *lock)
{
	if (!window->lock) {
		window->lock = lock;
		list_init(&window->entry);
		list_init(&window->slots);
	}
	prefetch_pass(cache, window, UINT64_MAX);
	move_to(cache, window, NULL);
	window->fetched_to = 0;
}

static uint64_t end_of(const struct slot *slot)
{
	return slot->request.offset + slot->request.length;
}

void prefetch_pass(struct cache *cache, struct window *window, uint64_t offset)
{
	list_for_each_safe(slot, &window->slots, struct slot, entry) {
		if (end_of(slot) > offset)
			break;
		drop(cache, window, slot);
	}
}

struct slot *prefetch_find(struct window *window, uint64_t offset)
{
	assert(lock_held(window->lock));
	list_for_each(slot, &window->slots, struct slot, entry) {
		if (offset < end_of(slot))
			return offset >= slot->request.offset ? slot : NULL;
	}
	return NULL;
}

uint64_t prefetch_ready_to(struct window *window)
{
	assert(lock_held(window->lock));
	list_for_each(slot, &window->slots, struct slot, entry) {
		if (slot->in_flight)
			return slot->request.offset;
	}
	return UINT64_MAX;
}

void prefetch_consume(struct cache *cache, struct window *window, struct slot *slot,
		      uint64_t length)
{
	slot->unread -= MIN(slot->unread, length);
	if (!slot->unread)
		drop(cache, window, slot);
}

static void mark_active(struct cache *cache, struct window *window, uint64_t now)
{
	window->may_be_listed = true;
	window->read_at = now;
	relist(cache, window, &cache->active);
	list_for_each_safe(oldest, &cache->active, struct window, entry) {
		if (oldest->read_at + IDLE_TIME > now)
			break;
		relist(cache, oldest, &cache->idle);
	}
}

struct slot *prefetch_next(struct cache *cache, struct window *window, const struct run *run,
			   uint64_t lane, uint64_t file_size, uint64_t now)
{
	uint64_t offset = MAX(window->fetched_to, run->next);
	uint64_t length = readahead_piece(run, offset, file_size);
	struct slot *slot = NULL;

	assert(lock_held(window->lock));
	if (!length)
		return NULL;
	lock_take(&cache->slots.lock);
	mark_active(cache, window, now);
	if (window->slot_count < fair_share(cache))
		slot = slots_take_locked(&cache->slots, SLOT_AHEAD, lane, now);
	lock_drop(&cache->slots.lock);
	if (!slot)
		return NULL;

	slot->request.offset = offset;
	slot->request.length = slot->unread = length;
	slot->ahead = offset + length - run->next;
	slot->references++;
	list_append(&window->slots, &slot->entry);
	window->slot_count++;
	window->fetched_to = offset + length;
	cache->fetched_bytes += length;
	return slot;
}
