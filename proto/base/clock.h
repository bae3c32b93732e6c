/* Time, as nanoseconds of the monotonic clock. */
#pragma once

#include <stdint.h>

#define MICROSECOND 1000ULL
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

uint64_t clock_now(void);

/* @start plus @limit, where a limit of 0 means for ever. */
static inline uint64_t clock_deadline(uint64_t start, uint64_t limit)
{
	return limit ? start + limit : NEVER;
}

/* The next multiple of @period. Timers that keep to such beats share their wake-ups. */
static inline uint64_t clock_next_beat(uint64_t now, uint64_t period)
{
	return now - now % period + period;
}

/* When what began at @start ended: a loop's time @now, unless that has stood still since. */
static inline uint64_t clock_after(uint64_t start, uint64_t now)
{
	return now > start ? now : clock_now();
}
