/*
 * The policy for the page cache. It sees a file's misses, and says what to fetch and store there
 * before it is asked for. Streams are left to readahead.h, since their readers gain nothing from
 * stored pages. Plain code: it knows no slots, locks or clock.
 *
 * It follows trails and strides. And it rents or buys: once the misses have cost a fair part of the
 * time that the rest of the file would, and that fits in memory, it fetches the rest.
 */
#pragma once

#include "client/cache/stride.h"
#include "client/cache/trail.h"

struct plan {
	uint64_t size;
	struct presence presence; /* kept while the file might be bought */
	struct trails trails;
	struct strides strides;

	uint64_t misses;   /* that buying would have spared */
	uint64_t quickest; /* of the file's fetches, in nanoseconds */
	uint64_t rate;     /* of buying, in bytes a second */
	unsigned setbacks;
	bool buying;
	uint64_t sweep; /* where buying goes on */

	enum {
		FROM_SWEEP,
		FROM_TRAIL,
		FROM_STRIDE
	} source; /* of the piece that was peeked at */
	struct span whole_piece;
};

/* How many bytes the page cache can take without evicting any that are in use. */
struct room {
	uint64_t all, unpromised;
};

void plan_init(struct plan *plan, uint64_t size);
void plan_destroy(struct plan *plan);

/* The page cache lacks @miss, which may be @under_way. True if the plan's pieces bring it. */
bool plan_observe(struct plan *plan, struct span miss, bool under_way, struct room room);

/* A run's read-ahead has answered @miss, so it has cost nothing. */
void plan_note_hit(struct plan *plan, struct span miss);
/* Up to where a run may fetch @ahead, without meeting what the plan has or will. */
uint64_t plan_leaves(const struct plan *plan, struct span ahead);

/* The next piece, of one block at most. plan_advance() takes it. */
bool plan_peek(struct plan *plan, struct span *piece);
void plan_advance(struct plan *plan, struct span piece);

/* The file was closed. If a purchase was complete, a later eviction is nothing against it. */
void plan_note_close(struct plan *plan);
void plan_note_latency(struct plan *plan, uint64_t latency);
/* Buying has brought @bytes in @time. */
void plan_note_rate(struct plan *plan, uint64_t bytes, uint64_t time);
/* Other files have filled the room since they began. One that was read meanwhile @competes. */
void plan_forget_misses(struct plan *plan, bool competes);
/* A piece could not be stored, or stored ones were evicted: buying must earn its place anew. */
void plan_set_back(struct plan *plan);
