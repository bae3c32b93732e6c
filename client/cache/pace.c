/* Little's law gives the rate; the rate and the quickest round trip give what the path holds. */
#include "client/cache/pace.h"

#include "proto/base/clock.h"

/* Above one, so that a path which is not yet full gets asked for more. */
#define HEADROOM 2
/* Drives finish in bursts. */
#define SHARED_MINIMUM (8 * MIB)
#define OWN_MINIMUM (2 * MIB)

/*
 * One lucky block makes a path look short, and a slow drive may need the whole depth to do its
 * best. So no stream is held below this rate, at which caches hardly matter.
 */
#define KEPT_PER_MILLISECOND (2 * MIB)
#define FADING_BLOCKS 64

void pace_note(struct pace *pace, uint64_t ahead, uint64_t latency)
{
	if (!latency)
		return;
	pace->quickest = MIN(pace->quickest ?: latency, latency);
	pace->slowest = MAX(pace->slowest - pace->slowest / FADING_BLOCKS, MIN(latency, SECOND));
	pace->useful =
		(uint64_t)((double)(HEADROOM * ahead) * (double)pace->quickest / (double)latency);
}

uint64_t pace_limit(const struct pace *pace, unsigned streams)
{
	uint64_t minimum = MAX(SHARED_MINIMUM / MAX(streams, 1), OWN_MINIMUM);
	uint64_t kept = pace->slowest * KEPT_PER_MILLISECOND / MILLISECOND;

	return MAX(pace->useful, MAX(minimum, kept));
}
