/* Each delayed read narrows the window, and each prompt one widens it by less. */
#include "client/cache/courtesy.h"

#include "proto/base/clock.h"

#define TOLERATED_SLOWDOWN 2
#define RESIGNATION_READS 128
#define NARROWEST (512 * KIB)
#define WIDEST (64 * MIB)
/* The delay may have other causes, so a stream keeps the window that this rate takes. */
#define KEPT_PER_MILLISECOND (512 * KIB)
/* A reader that pauses for longer than this is not waiting on us much. */
#define MEMORY (10 * MILLISECOND)

static size_t place_of(const struct courtesy *courtesy, uint64_t lane)
{
	return lane % ARRAY_SIZE(courtesy->narrowings);
}

static uint64_t window_at(const struct courtesy *courtesy, uint64_t lane, uint64_t time)
{
	const struct narrowing *narrowing = &courtesy->narrowings[place_of(courtesy, lane)];

	return lane == narrowing->lane && time < narrowing->until ? narrowing->window : WIDEST;
}

void courtesy_note(struct courtesy *courtesy, uint64_t lane, uint64_t latency, uint64_t *usual,
		   uint64_t now)
{
	uint64_t window = window_at(courtesy, lane, now - latency);

	*usual = MIN(*usual ?: latency, latency);
	if (latency <= TOLERATED_SLOWDOWN * *usual)
		window = MIN(window + window / 8, WIDEST);
	else if (window > NARROWEST)
		window = MAX(window / 2, NARROWEST);
	else /* streams are not the cause, or one read was lucky */
		*usual += *usual / RESIGNATION_READS;
	courtesy->narrowings[place_of(courtesy, lane)] =
		(struct narrowing){ lane, window, now + MEMORY + latency };
}

uint64_t courtesy_limit(const struct courtesy *courtesy, uint64_t lane, const struct pace *pace,
			uint64_t now)
{
	uint64_t window = window_at(courtesy, lane, now);

	if (window == WIDEST || !pace->quickest)
		return UINT64_MAX;
	return MAX(window, pace->quickest * KEPT_PER_MILLISECOND / MILLISECOND);
}
