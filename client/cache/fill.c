/*
 * A store waits for the reads of its pages, and those may need slots. So all fills together never
 * hold more than half of them.
 */
#include "client/cache/fill.h"

#include <stdlib.h>

#include "client/cache/host.h"

#define ROOM_LIFE SECOND
/* Left for the mount itself, should readers lock all that it stores. */
#define ROOM_RESERVE (16 * MIB)
#define RATE_SAMPLE (16 * MIB)
#define RATE_SAMPLE_TIME (200 * MILLISECOND)

struct fill *fill_create(struct fills *fills, uint64_t file)
{
	struct fill *fill = calloc(1, sizeof(*fill));

	if (fill) {
		fill->fills = fills;
		fill->file = file;
		list_init(&fill->slots);
	}
	return fill;
}

static void keep_promise(struct fill *fill)
{
	uint64_t promised = fill->plan.buying && !fill->paused ? fill->plan.size : 0;

	if (promised == fill->promised)
		return;
	fill->fills->promised += promised - fill->promised;
	fill->promised = promised;
	fill->timed_from = 0;
}

void fill_pause(struct fill *fill)
{
	fill->paused = true;
	plan_note_close(&fill->plan);
	keep_promise(fill);
}

void fill_destroy(struct fill *fill)
{
	if (!fill)
		return;
	fill_pause(fill);
	plan_destroy(&fill->plan);
	free(fill);
}

/* False once the pool must get no more. Whoever stops it first says so, and then counts. */
static bool submit(struct fills *fills, struct work *work)
{
	fills->works++;
	if (fills->stopping) {
		fills->works--;
		return false;
	}
	pool_submit(work);
	return true;
}

/* The other half is for what readers fetch themselves, and for what they make of it. */
void fills_measure_room(struct fills *fills)
{
	uint64_t room = host_room_for_pages();

	fills->room = (room - MIN(room, ROOM_RESERVE)) / 2;
}

static void survey(struct work *work)
{
	struct fills *fills = container_of(work, struct fills, survey);
	uint64_t stored = fills->stored_bytes;

	fills_measure_room(fills);
	fills->stored_at_survey = stored;
	fills->room_seen_at = clock_now();
}

static void surveyed(struct task *task)
{
	struct fills *fills = container_of(task, struct fills, survey.finished);

	fills->surveying = false;
	fills->works--;
}

/* Readers may have locked these, and a cgroup that is full of locked pages kills the mount. */
static uint64_t stored_since_survey(const struct fills *fills)
{
	uint64_t before = fills->stored_at_survey;

	return fills->stored_bytes - before;
}

/* An old figure will do for a step, but not for a purchase. */
static struct room room_for(struct fill *fill, struct loop *loop)
{
	struct fills *fills = fill->fills;
	uint64_t all = fills->room, seen_at = fills->room_seen_at;
	uint64_t others = fills->promised - fill->promised;

	if ((!seen_at || loop->now > seen_at + ROOM_LIFE || stored_since_survey(fills) > all / 4) &&
	    !atomic_exchange(&fills->surveying, true)) {
		work_init(&fills->survey, 0, survey, loop, surveyed);
		submit(fills, &fills->survey);
	}
	return (struct room){ all,
			      loop->now > seen_at + 2 * ROOM_LIFE ? 0 : all - MIN(all, others) };
}

struct slot *fill_find(struct fill *fill, uint64_t offset)
{
	list_for_each(slot, &fill->slots, struct slot, entry) {
		if (offset - slot->request.offset < slot->request.length &&
		    slot->permit == fill->permit)
			return slot;
	}
	return NULL;
}

static uint64_t stored_by_others(const struct fill *fill)
{
	return fill->fills->stored_bytes - fill->stored_bytes;
}

/*
 * A purchase lasts until other files have had the room stored, and spares only the misses of that
 * time. If older ones counted, the shards of a large dataset would evict each other.
 */
static void age_misses(struct fill *fill, uint64_t room)
{
	uint64_t now = stored_by_others(fill);

	if (!fill->promised && now - fill->first_miss > room) {
		plan_forget_misses(&fill->plan, now - fill->last_miss <= room);
		fill->first_miss = now;
	}
	fill->last_miss = now;
}

bool fill_observe(struct fill *fill, struct loop *loop, uint64_t permit, uint64_t size,
		  struct span miss)
{
	struct room room = room_for(fill, loop);
	bool planned;

	if (permit != fill->permit) {
		fill->permit = permit;
		fill->first_miss = stored_by_others(fill);
		plan_destroy(&fill->plan);
		plan_init(&fill->plan, size);
	}
	fill->paused = false;
	age_misses(fill, room.all);
	planned = plan_observe(&fill->plan, miss, fill_find(fill, miss.from), room);
	keep_promise(fill);
	return planned;
}

struct slot *fill_take(struct fill *fill, struct borrower *borrower, uint64_t lane, unsigned limit)
{
	struct slots *slots = borrower->claims->slots;
	struct fills *fills = fill->fills;
	unsigned all = slots->count / 2;
	struct slot *slot = NULL;
	struct span piece;

	if (fill->paused || fill->slot_count >= MIN(limit, all / (fills->active ?: 1) ?: 1) ||
	    !plan_peek(&fill->plan, &piece) || claims_have_line(borrower->claims, lane))
		return NULL;
	borrower_lock(borrower);
	if (fills->slots < all && !fills->stopping)
		slot = slots_take(slots, SLOT_AHEAD, lane, borrower->loop->now);
	fills->slots += slot != NULL;
	lock_drop(&slots->lock);
	if (!slot)
		return NULL;

	plan_advance(&fill->plan, piece);
	slot->request.offset = piece.from;
	slot->request.length = piece.to - piece.from;
	slot->ahead = (fill->slot_count + 1) * SLOT_SIZE;
	slot->fill = fill;
	slot->permit = fill->permit;
	slot->stored = false;
	slot->references++;
	list_append(&fill->slots, &slot->entry);
	if (!fill->slot_count++) {
		fills->active++;
		fill->timed_from = 0;
	}
	return slot;
}

static void store(struct work *work)
{
	struct slot *slot = container_of(work, struct slot, store);
	struct fills *fills = slot->fill->fills;

	slot->stored = fills->store(fills, (struct permit){ slot->fill->file, slot->permit },
				    &slot->request);
}

bool fill_store(struct fill *fill, struct slot *slot, struct loop *loop,
		void (*stored)(struct task *task))
{
	const struct request *request = &slot->request;

	work_init(&slot->store, slot->block->lane, store, loop, stored);
	return !request->error && request->received == request->length &&
	       submit(fill->fills, &slot->store);
}

/* Only while pieces follow each other without a break. */
static void time_purchase(struct fill *fill, uint64_t bytes, uint64_t now)
{
	fill->timed_bytes = fill->timed_from ? fill->timed_bytes + bytes : 0;
	fill->timed_from = fill->timed_from ?: now;
	if (fill->timed_bytes < RATE_SAMPLE && now < fill->timed_from + RATE_SAMPLE_TIME)
		return;
	plan_note_rate(&fill->plan, fill->timed_bytes, now - fill->timed_from);
	fill->timed_from = now;
	fill->timed_bytes = 0;
}

void fill_end(struct fill *fill, struct slots *slots, struct slot *slot, uint64_t now)
{
	struct fills *fills = fill->fills;

	if (slot->stored) {
		fills->stored_bytes += slot->request.length;
		fill->stored_bytes += slot->request.length;
	}
	if (slot->permit == fill->permit && !slot->stored)
		plan_set_back(&fill->plan);
	else if (fill->promised)
		time_purchase(fill, slot->request.length, now);
	keep_promise(fill);
	list_remove(&slot->entry);
	fills->active -= !--fill->slot_count;
	fills->slots--;
	slot_release(slots, slot);
}
