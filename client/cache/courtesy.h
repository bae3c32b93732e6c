/*
 * Small reads wait behind read-ahead: at the drive, on the link, and in the threads that copy it.
 * While that delays them, the streams of their export get a narrower window. Pure policy: no clock
 * or locks.
 */
#pragma once

#include "client/cache/pace.h"

#define COURTESY_SMALL_READ (32 * KIB)

/* All zeros is the start. */
struct courtesy {
	struct narrowing {
		uint64_t lane, window, until;
	} narrowings[16];
};

/* A small read has taken @latency. *@usual is its file's measure of no delay, and starts as 0. */
void courtesy_note(struct courtesy *courtesy, uint64_t lane, uint64_t latency, uint64_t *usual,
		   uint64_t now);

/* The most that a stream at @pace may read ahead, or UINT64_MAX. */
uint64_t courtesy_limit(const struct courtesy *courtesy, uint64_t lane, const struct pace *pace,
			uint64_t now);
