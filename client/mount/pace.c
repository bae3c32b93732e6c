/* Little's law gives the rate; the rate and the quickest round trip give what the path holds. */
#include "client/mount/pace.h"

#include "proto/base/clock.h"
#include "proto/wire.h"

/* Above one, so that a path which is not yet full gets asked for more. */
#define HEADROOM 2
/* Drives finish in bursts, and a lucky first block says little. */
#define SHARED_MINIMUM (8 * WIRE_BLOCK_SIZE)
#define OWN_MINIMUM (2 * WIRE_BLOCK_SIZE)

/* Below this rate, caches do not matter, and a drive may need the whole depth to do its best. */
#define SLOW_BLOCK MILLISECOND
#define SLOW_MEMORY 512

void pace_note(struct pace *pace, uint64_t ahead, uint64_t latency)
{
	if (!latency)
		return;
	pace->quickest = MIN(pace->quickest ?: latency, latency);
	pace->useful =
		(uint64_t)((double)(HEADROOM * ahead) * (double)pace->quickest / (double)latency);
	if (latency > MAX(ahead, SHARED_MINIMUM) / WIRE_BLOCK_SIZE * SLOW_BLOCK)
		pace->slow_for = SLOW_MEMORY;
	else if (pace->slow_for)
		pace->slow_for--;
}

uint64_t pace_limit(const struct pace *pace, unsigned streams)
{
	if (pace->slow_for)
		return UINT64_MAX;
	return MAX(pace->useful, MAX(SHARED_MINIMUM / MAX(streams, 1), OWN_MINIMUM));
}
