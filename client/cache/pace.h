/*
 * How far a fast stream should read ahead. Enough in flight hides the round trip; more only queues
 * at the drive, and falls out of the processors' caches before it is used. Pure policy: no clock or
 * locks.
 */
#pragma once

#include "proto/base/macros.h"

/* All zeros is the start. */
struct pace {
	uint64_t quickest, slowest; /* latencies of whole blocks; the second fades */
	uint64_t useful;
};

/* A whole block has taken @latency. It ended @ahead bytes past the reader when it was asked for. */
void pace_note(struct pace *pace, uint64_t ahead, uint64_t latency);

/* The most bytes worth reading ahead, for one of the mount's @streams. */
uint64_t pace_limit(const struct pace *pace, unsigned streams);
