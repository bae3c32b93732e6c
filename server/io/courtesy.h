/*
 * A drive serves in order of arrival, so a small read waits for all the blocks that others have
 * queued. While a lane has small reads, other clients may hold only as many of its blocks as keep
 * it busy: four for one drive, and more for a RAID. Pure policy, and a part of the scheduler.
 */
#pragma once

#include "proto/base/clock.h"
#include "proto/base/macros.h"

#define COURTESY_LANES 16

struct account;

struct courtesy_lane {
	uint64_t lane;
	const struct account *reader; /* of the latest small read */
	uint64_t until;
	bool answered;

	/* The search for the depth. */
	uint64_t round;
	unsigned depth;
	bool settled;
	double rate_at_half;   /* blocks a nanosecond, at half of the depth */
	uint64_t measure_from; /* when a client reached the depth, or NEVER */
	unsigned blocks;       /* since then */
};

/* The lanes that last had a small read. All zeros is none. */
struct courtesy {
	struct courtesy_lane lanes[COURTESY_LANES];
};

void courtesy_note_small_read(struct courtesy *courtesy, uint64_t lane,
			      const struct account *reader, uint64_t now);
/* Courtesy lasts until shortly after this, or a slow drive's queue would grow meanwhile. */
void courtesy_note_answer(struct courtesy *courtesy, uint64_t lane);
/* May @account, which has @held slots of @lane, start to read a whole block? */
bool courtesy_allows(struct courtesy *courtesy, uint64_t lane, const struct account *account,
		     unsigned held, uint64_t now);
/* It has started one, and now has @held. */
void courtesy_note_block(struct courtesy *courtesy, uint64_t lane, unsigned held, uint64_t now);
