/*
 * No device has to say what it is made of: the depth doubles for as long as that brings more blocks
 * a second, and the search starts again in each round.
 *
 * Rounds and steps end by the clock, so that all workers take them together. One that doubled alone
 * would take the share of the others for a gain.
 */
#include "server/io/courtesy.h"

#define ANSWER_WAIT SECOND
#define NEXT_READ_WAIT (50 * MILLISECOND)
#define DEPTH_MIN 4
#define GAIN_MIN 1.15

#define ROUND (5 * SECOND)
#define STEP (100 * MILLISECOND)
#define STEP_BLOCKS_MIN 32

static struct courtesy_lane *find(struct courtesy *courtesy, uint64_t lane)
{
	for (unsigned i = 0; i < COURTESY_LANES && courtesy->lanes[i].reader; i++) {
		if (courtesy->lanes[i].lane == lane)
			return &courtesy->lanes[i];
	}
	return NULL;
}

static struct courtesy_lane *oldest(struct courtesy *courtesy)
{
	struct courtesy_lane *found = courtesy->lanes;

	for (unsigned i = 1; i < COURTESY_LANES; i++) {
		if (courtesy->lanes[i].until < found->until)
			found = &courtesy->lanes[i];
	}
	return found;
}

void courtesy_note_small_read(struct courtesy *courtesy, uint64_t lane,
			      const struct account *reader, uint64_t now)
{
	struct courtesy_lane *entry = find(courtesy, lane);

	if (!entry || entry->round != now / ROUND) {
		entry = entry ?: oldest(courtesy);
		*entry = (struct courtesy_lane){ .lane = lane,
						 .round = now / ROUND,
						 .depth = DEPTH_MIN,
						 .measure_from = NEVER };
	}
	entry->reader = reader;
	entry->until = now + ANSWER_WAIT;
	entry->answered = false;
}

void courtesy_note_answer(struct courtesy *courtesy, uint64_t lane)
{
	struct courtesy_lane *entry = find(courtesy, lane);

	if (entry)
		entry->answered = true;
}

bool courtesy_allows(struct courtesy *courtesy, uint64_t lane, const struct account *account,
		     unsigned held, uint64_t now)
{
	struct courtesy_lane *entry = find(courtesy, lane);

	if (entry && entry->answered)
		entry->until = MIN(entry->until, now + NEXT_READ_WAIT);
	return !entry || now >= entry->until || account == entry->reader || held < entry->depth;
}

static void take_step(struct courtesy_lane *entry, uint64_t now)
{
	double rate = entry->blocks / (double)(now - entry->measure_from);

	entry->settled = rate < GAIN_MIN * entry->rate_at_half;
	entry->depth = entry->settled ? entry->depth / 2 : entry->depth * 2;
	entry->rate_at_half = rate;
	entry->measure_from = NEVER;
	entry->blocks = 0;
}

void courtesy_note_block(struct courtesy *courtesy, uint64_t lane, unsigned held, uint64_t now)
{
	struct courtesy_lane *entry = find(courtesy, lane);

	if (!entry || entry->settled)
		return;
	/* Until the queue has filled or drained to the depth, its rate says nothing. */
	if (entry->measure_from == NEVER) {
		if (held == entry->depth && now < entry->until)
			entry->measure_from = now;
	} else if (++entry->blocks >= STEP_BLOCKS_MIN &&
		   now >= round_up(entry->measure_from + STEP / 2, STEP)) {
		take_step(entry, now);
	}
}
