/* Times a stretch of reads, after a warm-up, and prints "BYTES SECONDS CPU_SECONDS". */
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include "proto/base/clock.h"
#include "proto/base/cpus.h"

/* The reads that each reader of the server's path keeps in flight. */
#define READ_DEPTH 32

struct meter {
	uint64_t starts_at, ends_at;
	uint64_t bytes, cpu_before;
	bool running;
};

static inline struct meter meter_for(double seconds)
{
	uint64_t duration = (uint64_t)(seconds * SECOND), start = clock_now() + duration / 4;

	return (struct meter){ .starts_at = start, .ends_at = start + duration };
}

/* Counts a finished read. False when the time is up, and the result is printed. */
static inline bool meter_count(struct meter *meter, uint64_t bytes, uint64_t now)
{
	if (!meter->running) {
		meter->running = now >= meter->starts_at;
		if (meter->running) {
			meter->starts_at = now;
			meter->cpu_before = cpus_time_used();
		}
		return true;
	}
	meter->bytes += bytes;
	if (now < meter->ends_at)
		return true;
	printf("%" PRIu64 " %f %f\n", meter->bytes, (double)(now - meter->starts_at) / SECOND,
	       (double)(cpus_time_used() - meter->cpu_before) / SECOND);
	return false;
}
