/*
 * How far a sequential reader should ask ahead. Enough in flight hides the round trip; more only
 * queues at the drive, delays others, and falls out of the processors' caches before it is used.
 * Pure policy: no clock or locks.
 */
#pragma once

#include "proto/base/macros.h"

/* All zeros is the start. */
struct pace {
	uint64_t quickest; /* the latency of a block that has not queued */
	uint64_t useful;
};

/* A whole block has taken @latency. When it was asked for, it ended @ahead bytes past the reader.
 */
void pace_note(struct pace *pace, uint64_t ahead, uint64_t latency);

/* The most bytes worth asking ahead, for one of @readers that share the path. */
uint64_t pace_limit(const struct pace *pace, unsigned readers);
