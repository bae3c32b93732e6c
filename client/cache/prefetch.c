/*
 * Runs share half of the slots equally. When slots run short, a run takes finished ones from those
 * that are idle or over their share. One that gets none reads just what it is asked for, so any
 * number of runs can go on without fetching a byte twice.
 */
#include "client/cache/prefetch.h"

#define IDLE_TIME (2 * SECOND)
/* A run that is over its share and is not found is soon read, or idle. */
#define HOLDERS_SEARCHED 16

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
	list_remove(&window->holder_entry);
	if (list)
		list_append(list, &window->entry);
}

/* Takes the slot that its reader needs last. */
static bool evict(struct cache *cache, struct window *window)
{
	bool ours = lock_held(window->lock), evicted;
	struct slot *last;

	if (!ours && !lock_try(window->lock))
		return false;
	last = list_last(&window->slots, struct slot, entry);
	evicted = last && last->references == 1;
	if (evicted) {
		window->fetched_to = last->request.offset;
		drop(cache, window, last);
	}
	if (!ours)
		lock_drop(window->lock);
	return evicted;
}

static bool evict_idle(struct cache *cache)
{
	list_for_each_safe(window, &cache->idle, struct window, entry) {
		if (!window->slot_count)
			relist(cache, window, NULL);
		else if (evict(cache, window))
			return true;
	}
	return false;
}

/* From the first of so many @runs that has more than @keep. */
static bool evict_active(struct cache *cache, unsigned keep, unsigned runs)
{
	list_for_each_safe(window, &cache->holders, struct window, holder_entry) {
		if (!window->slot_count)
			list_remove(&window->holder_entry);
		else if (window->slot_count > keep && evict(cache, window))
			return true;
		else if (!--runs)
			break;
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

	return evict_idle(cache) || evict_active(cache, fair_share(cache), HOLDERS_SEARCHED) ||
	       (wanted_for != SLOT_AHEAD && evict_active(cache, 0, slots->count));
}

int cache_init(struct cache *cache, struct client *client, const struct sizing *sizing,
	       struct failure *failure)
{
	const struct options *options = &client->options;
	bool given = options->readahead != SETTING_UNSET;

	cache->bounds.largest = given ? options->readahead : sizing->depth * SLOT_SIZE;
	/* Whoever gives either of these wants to see it used. */
	cache->bounds.self_tuning = !given && !options->depth_given;
	cache->slots.reclaim = reclaim;
	list_init(&cache->active);
	list_init(&cache->holders);
	list_init(&cache->idle);
	claims_init(&cache->claims, &cache->slots);
	return slots_init(&cache->slots, client, sizing, failure);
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
		list_init(&window->holder_entry);
		list_init(&window->slots);
	}
	prefetch_pass(cache, window, UINT64_MAX);
	move_to(cache, window, NULL);
	window->fetched_to = window->refused_until = 0;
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

static uint64_t next_offset(const struct window *window, const struct run *run)
{
	return MAX(window->fetched_to, run->next);
}

static void add_slot(struct cache *cache, struct window *window, const struct run *run,
		     struct slot *slot, uint64_t offset, uint64_t length)
{
	slot->request.offset = offset;
	slot->request.length = slot->unread = length;
	slot->ahead = offset + length - run->next;
	slot->references++;
	list_append(&window->slots, &slot->entry);
	window->slot_count++;
	window->fetched_to = offset + length;
	cache->fetched_bytes += length;
}

struct slot *prefetch_fill(struct borrower *borrower, struct window *window, const struct run *run,
			   uint64_t lane, uint64_t file_size)
{
	struct cache *cache = container_of(borrower->claims, struct cache, claims);
	uint64_t now = borrower->loop->now, length;
	struct slot *first = NULL, *slot;

	assert(lock_held(window->lock));
	if (run->next < window->refused_until ||
	    !readahead_piece(run, next_offset(window, run), file_size) ||
	    claims_have_line(&cache->claims, lane))
		return NULL;
	borrower_lock(borrower);
	mark_active(cache, window, now);
	while ((length = readahead_piece(run, next_offset(window, run), file_size))) {
		uint64_t offset = next_offset(window, run);

		if (window->slot_count >= fair_share(cache) ||
		    !(slot = slots_take(&cache->slots, SLOT_AHEAD, lane, now))) {
			window->refused_until = readahead_next_boundary(run);
			break;
		}
		add_slot(cache, window, run, slot, offset, length);
		first = first ?: slot;
	}
	if (window->slot_count)
		list_append(&cache->holders, &window->holder_entry);
	lock_drop(&cache->slots.lock);
	return first;
}
