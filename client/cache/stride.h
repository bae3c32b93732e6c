/* Finds misses that come at equal distances, and foretells the next ones. Plain code. */
#pragma once

#include "client/cache/presence.h"

/* All zeros is the start. */
struct strides {
	struct stride {
		uint64_t origin, length;
		double distance;     /* misses are whole pages, but their distance need not be */
		uint64_t next, goal; /* counted in distances from the origin */
		bool uneven;
	} all[8];
	unsigned victim;
	uint64_t last_miss;
};

/* @miss is next to no other. Foretells at most @limit bytes. */
void strides_observe(struct strides *strides, struct span miss, uint64_t limit);
/* The next span that is foretold, within a file of @size; it stays so until strides_advance(). */
bool strides_peek(struct strides *strides, uint64_t size, struct span *span);
void strides_advance(struct strides *strides);
