/*
 * Whatever the order of access, the misses before a purchase cost a fixed part of it, and a
 * purchase that nobody needed costs a fixed multiple of the misses.
 */
#include "client/cache/plan.h"

#include "proto/base/clock.h"
#include "proto/wire.h"

/* Low, since the reader goes on while the file is bought. */
#define FAIR_PART 8
/* A header and an index are no reason to buy, however far the server is. */
#define MISSES_MIN 32
/* What a miss costs its reader beside the fetch. */
#define MISS_OVERHEAD (20 * MICROSECOND)
/* What the kernel reads around a fault. A longer miss is worth its round trip. */
#define PROBE_MAX (256 * KIB)
#define ASSUMED_RATE (2 * GIB)
/* A purchase goes on unless it turns out to be this much dearer. */
#define TOLERANCE 4
#define SETBACKS_MAX 8
/* With so many, the misses must have cost twice the price. */
#define SETBACKS_FOR_COMPETING 2
#define STEP_MAX (16 * MIB)
#define STEPS_IN_ROOM 16

void plan_init(struct plan *plan, uint64_t size)
{
	*plan = (struct plan){ .size = size, .rate = ASSUMED_RATE };
}

void plan_destroy(struct plan *plan)
{
	presence_destroy(&plan->presence);
}

static bool is_worth_buying(const struct plan *plan)
{
	double rent = (double)plan->misses * (double)(plan->quickest + MISS_OVERHEAD) / SECOND;
	double price = (double)plan->presence.absent / (double)plan->rate;

	return plan->presence.bits && plan->misses >= MISSES_MIN &&
	       rent * FAIR_PART * (plan->buying ? TOLERANCE : 1) >=
		       price * (1 << 2 * plan->setbacks);
}

void plan_forget_misses(struct plan *plan, bool competes)
{
	plan->setbacks = MAX(plan->setbacks, competes ? SETBACKS_FOR_COMPETING : 0);
	plan->buying = false;
	plan->misses = 0;
}

void plan_set_back(struct plan *plan)
{
	plan->setbacks = MIN(plan->setbacks + plan->buying, SETBACKS_MAX);
	plan_forget_misses(plan, false);
	presence_destroy(&plan->presence);
}

/* True if the miss is part of a step. */
static bool follow(struct plan *plan, struct span miss, uint64_t room)
{
	uint64_t limit = round_down(MIN(STEP_MAX, room / STEPS_IN_ROOM), GRANULE);
	enum trail_news news = trails_observe(&plan->trails, miss, limit);

	if (news == TRAIL_BEGUN)
		strides_observe(&plan->strides, miss, limit);
	if (news == TRAIL_BECAME_STREAM) /* so the miss that began it was part of a long read */
		plan->misses -= plan->misses > 0;
	if (news >= TRAIL_BECAME_STREAM)
		return false;
	plan->misses += miss.to - miss.from <= PROBE_MAX;
	return trails_cover_miss(&plan->trails);
}

bool plan_observe(struct plan *plan, struct span miss, bool under_way, struct room room)
{
	bool planned;

	if (under_way) {
		plan->misses += plan->buying;
		if (!plan->buying)
			trails_keep_ahead(&plan->trails, miss);
		return true;
	}
	if (presence_has(&plan->presence, miss.from))
		plan_set_back(plan);
	if (!plan->presence.bits && plan->size <= room.all)
		presence_init(&plan->presence, plan->size);

	planned = !plan->buying && follow(plan, miss, room.all);
	plan->misses += plan->buying;
	plan->buying = is_worth_buying(plan) && (plan->buying || plan->size <= room.unpromised);
	if (plan->buying)
		plan->sweep = round_down(miss.from, WIRE_BLOCK_SIZE);
	else if (!planned)
		presence_add(&plan->presence, miss);
	return planned || plan->buying;
}

void plan_note_hit(struct plan *plan, struct span miss)
{
	presence_add(&plan->presence, miss);
}

uint64_t plan_leaves(const struct plan *plan, struct span ahead)
{
	if (!plan->presence.bits)
		return ahead.to;
	if (plan->buying || presence_has(&plan->presence, ahead.from))
		return ahead.from;
	return presence_first_gap(&plan->presence, ahead, ahead.to - ahead.from).to;
}

static bool peek_sweep(struct plan *plan, struct span *piece)
{
	while (plan->presence.absent) {
		*piece = presence_first_gap(
			&plan->presence, (struct span){ plan->sweep, plan->size }, WIRE_BLOCK_SIZE);
		piece->to = MIN(piece->to, round_up(piece->from + 1, WIRE_BLOCK_SIZE));
		if (piece->from < piece->to)
			return true;
		plan->sweep = 0;
	}
	return false;
}

static void pass(struct plan *plan)
{
	if (plan->source == FROM_TRAIL)
		trails_advance(&plan->trails, plan->whole_piece);
	else if (plan->source == FROM_STRIDE)
		strides_advance(&plan->strides);
}

bool plan_peek(struct plan *plan, struct span *piece)
{
	plan->source = FROM_SWEEP;
	if (plan->buying)
		return peek_sweep(plan, piece);
	for (;; pass(plan)) {
		if (trails_peek(&plan->trails, plan->size, &plan->whole_piece))
			plan->source = FROM_TRAIL;
		else if (strides_peek(&plan->strides, plan->size, &plan->whole_piece))
			plan->source = FROM_STRIDE;
		else
			return false;
		*piece = presence_first_gap(&plan->presence, plan->whole_piece, WIRE_BLOCK_SIZE);
		if (piece->from < piece->to)
			return true;
	}
}

void plan_advance(struct plan *plan, struct span piece)
{
	presence_add(&plan->presence, piece);
	if (plan->source == FROM_SWEEP)
		plan->sweep = piece.to;
	pass(plan);
}

void plan_note_close(struct plan *plan)
{
	plan->buying = plan->buying && plan->presence.absent;
}

void plan_note_latency(struct plan *plan, uint64_t latency)
{
	plan->quickest = MIN(plan->quickest ?: latency, latency);
}

void plan_note_rate(struct plan *plan, uint64_t bytes, uint64_t time)
{
	plan->rate = MAX((uint64_t)((double)bytes * SECOND / (double)(time ?: 1)), 1);
	plan->buying = plan->buying && is_worth_buying(plan);
}
