/* Little's law gives the rate; the rate and the quickest round trip give what the path holds. */
#include "client/core/pace.h"

#include "proto/wire.h"

/* Above one, so that a path which is not yet full gets asked for more. */
#define HEADROOM 2
/* Drives finish in bursts, and a lucky first block says little. */
#define SHARED_MINIMUM (8 * WIRE_BLOCK_SIZE)
#define OWN_MINIMUM (2 * WIRE_BLOCK_SIZE)

void pace_note(struct pace *pace, uint64_t ahead, uint64_t latency)
{
	if (!latency)
		return;
	pace->quickest = MIN(pace->quickest ?: latency, latency);
	pace->useful =
		(uint64_t)((double)(HEADROOM * ahead) * (double)pace->quickest / (double)latency);
}

uint64_t pace_limit(const struct pace *pace, unsigned readers)
{
	return MAX(pace->useful, MAX(SHARED_MINIMUM / MAX(readers, 1), OWN_MINIMUM));
}
