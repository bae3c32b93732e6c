/*
 * A trail is a stretch of a file in which misses have followed each other, up or down: a record of
 * a database, or a copy out of a mapping. What is stored causes no miss, so a trail shows only
 * that a guess was too short. Each time that it does, it takes a longer step. Plain code.
 */
#pragma once

#include "client/cache/presence.h"

#define TRAILS 64

enum direction {
	UP,
	DOWN
};

/* All zeros is the start. */
struct trails {
	struct trail {
		struct span taken; /* read, or being fetched */
		struct span goal;  /* around that */
		unsigned steps[2];
		uint64_t step[2]; /* the latest */
		uint64_t below;   /* the length of the trails that it has run down into */
		uint64_t used, teaches_up_to;
		bool is_stream;
	} all[TRAILS];
	unsigned latest;
	uint64_t misses;
	uint64_t wanting; /* a bit for each that may be short of its goal */

	/* By direction: a first step that is enough for most trails. */
	struct usual_step {
		uint64_t length;
		unsigned streak; /* of trails for which it was */
	} usual[2];
};

enum trail_news {
	TRAIL_BEGUN,
	TRAIL_WENT_ON,
	/* The kernel reads it ahead, and readahead.h keeps ahead of that. */
	TRAIL_BECAME_STREAM,
	TRAIL_IS_STREAM,
};

/* Takes no step longer than @limit. */
enum trail_news trails_observe(struct trails *trails, struct span miss, uint64_t limit);
/* @miss is of bytes that are being fetched: its reader has caught up. */
void trails_keep_ahead(struct trails *trails, struct span miss);
/* Whether the last miss lies in what is still to be fetched. */
bool trails_cover_miss(const struct trails *trails);

/* The next piece to fetch, in a file of @size. It stays so until trails_advance(). */
bool trails_peek(struct trails *trails, uint64_t size, struct span *piece);
void trails_advance(struct trails *trails, struct span piece);
