/* Each delayed read narrows the window, and each prompt one widens it by less. */
#include "client/mount/courtesy.h"

#include "proto/base/clock.h"

#define TOLERATED_SLOWDOWN 2
#define NARROWEST (512 * KIB)
#define WIDEST (64 * MIB)
/* The delay may have other causes, so a stream keeps the window that this rate takes. */
#define KEPT_PER_MILLISECOND (512 * KIB)
/* A reader that pauses for longer than this is not waiting on us much. */
#define MEMORY (10 * MILLISECOND)

static uint64_t window_at(const struct courtesy *courtesy, uint64_t lane, uint64_t time)
{
	return lane == courtesy->lane && time < courtesy->until ? courtesy->window : WIDEST;
}

void courtesy_note(struct courtesy *courtesy, uint64_t lane, uint64_t latency, uint64_t quickest,
		   uint64_t now)
{
	uint64_t window = window_at(courtesy, lane, now - latency);

	if (latency > TOLERATED_SLOWDOWN * quickest)
		window = MAX(window / 2, NARROWEST);
	else
		window = MIN(window + window / 8, WIDEST);
	*courtesy = (struct courtesy){ lane, window, now + MEMORY + latency };
}

uint64_t courtesy_limit(const struct courtesy *courtesy, uint64_t lane, const struct pace *pace,
			uint64_t now)
{
	uint64_t window = window_at(courtesy, lane, now);

	if (window == WIDEST || !pace->quickest)
		return UINT64_MAX;
	return MAX(window, pace->quickest * KEPT_PER_MILLISECOND / MILLISECOND);
}
