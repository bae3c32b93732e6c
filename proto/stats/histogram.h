/* Latencies in buckets that are a quarter of an octave wide, from a microsecond to a minute. */
#pragma once

#include "proto/base/macros.h"

#define HISTOGRAM_STEP_BITS 2
#define HISTOGRAM_STEPS (1U << HISTOGRAM_STEP_BITS)
#define HISTOGRAM_BUCKETS (25 * HISTOGRAM_STEPS + 1) /* the last takes all that is longer */

static inline unsigned histogram_bucket(uint64_t nanoseconds)
{
	uint64_t microseconds = nanoseconds / 1000;
	unsigned shift = 63 - HISTOGRAM_STEP_BITS - __builtin_clzll(microseconds | HISTOGRAM_STEPS);

	return MIN(shift * HISTOGRAM_STEPS + (unsigned)(microseconds >> shift),
		   HISTOGRAM_BUCKETS - 1);
}

/* The shortest time in @bucket, in nanoseconds. */
uint64_t histogram_floor(unsigned bucket);

/* The time that @fraction of all are within; 0 if there are none. */
uint64_t histogram_percentile(const uint64_t counts[HISTOGRAM_BUCKETS], double fraction);
