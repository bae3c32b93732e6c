/*
 * Small reads wait behind read-ahead: at the drive, on the link, and in the threads that copy it.
 * While that delays them, the streams of their export get a narrower window. Pure policy: no clock
 * or locks.
 */
#pragma once

#include "client/mount/pace.h"

#define COURTESY_SMALL_READ (32 * KIB)

/* All zeros is the start. */
struct courtesy {
	uint64_t lane, window, until;
};

/* A small read has taken @latency, and the best that one of its file took is @quickest. */
void courtesy_note(struct courtesy *courtesy, uint64_t lane, uint64_t latency, uint64_t quickest,
		   uint64_t now);

/* The most that a stream at @pace may read ahead, or UINT64_MAX. */
uint64_t courtesy_limit(const struct courtesy *courtesy, uint64_t lane, const struct pace *pace,
			uint64_t now);
