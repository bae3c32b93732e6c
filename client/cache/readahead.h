/*
 * The read-ahead policy. It finds the runs of sequential reads in an open file, and gives each a
 * window: how far ahead of it to fetch. Plain code: it knows no slots, locks or clock.
 */
#pragma once

#include "proto/base/counter.h"
#include "proto/base/macros.h"

#define READAHEAD_RUNS 64
#define READAHEAD_SMALL_READ (32 * KIB)

struct run {
	uint64_t start, next; /* the range that it has covered */
	uint64_t bytes, reads;
	uint64_t window;      /* how far beyond next to read; 0 until the run has proved itself */
	uint64_t calm_bytes;  /* read while most of the window was ready */
	uint64_t began, used; /* in the reader's count of reads */
	bool ended;
};

/* All zeros is the start. */
struct readahead {
	struct run runs[READAHEAD_RUNS];
	unsigned count, latest;
	uint64_t reads;
	uint64_t false_start; /* runs this long have ended with their read-ahead unused */
};

/* How long a read took. A run that keeps the link busy lengthens only the first. */
struct latency {
	uint64_t whole;
	uint64_t unqueued; /* the link's bare round trip, and the time at the drive */
};

/* What the reads of one file have shown of the way to it. All zeros is the start. */
struct timing {
	struct extremes {
		uint64_t least, most; /* the second fades */
	} whole, way; /* blocks' latencies; and their unqueued part, or a pause in their coming */
	uint64_t landed_at;
	uint64_t useful; /* a window that fills the way */
	uint64_t usual_small_read;
};

/* What bounds the windows of a whole mount. Threads share it; a lost update only costs speed. */
struct window_bounds {
	uint64_t largest;
	bool self_tuning;
	struct narrowing {
		counter lane, window, until;
	} narrowings[16];
};

/* For a reader that has read nothing yet: takes it that run 0 will start at the file's start. */
void readahead_presume(struct readahead *readahead, uint64_t limit);
/* Whether the reads so far would have used all that presuming fetches. */
bool readahead_as_presumed(const struct readahead *readahead, uint64_t file_size);

/* The run of a read. If it is a new one, *@fresh is set: forget what that index had fetched. */
unsigned readahead_observe(struct readahead *readahead, uint64_t offset, uint64_t size,
			   bool *fresh);

/*
 * Sets the window after a read of @size. Up to @ready_to, nothing that was asked of the network is
 * still awaited; it is 0 if this very read has to wait.
 */
void readahead_adapt(struct readahead *readahead, unsigned index, uint64_t size, uint64_t ready_to,
		     uint64_t limit);

/* A whole block has taken @latency. It ended @ahead bytes past the reader when it was asked for. */
void readahead_note_block(struct timing *timing, uint64_t ahead, struct latency latency,
			  uint64_t now);
/* A small read that somebody waited for has taken @latency. */
void readahead_note_small_read(struct window_bounds *bounds, struct timing *timing, uint64_t lane,
			       struct latency latency, uint64_t now);
/*
 * The widest window for one of the mount's @runs, in a file of @lane. A @plan keeps more, since a
 * miss that it has not asked for yet is fetched twice.
 */
uint64_t readahead_limit(struct window_bounds *bounds, const struct timing *timing, uint64_t lane,
			 unsigned runs, bool plan, uint64_t now);

/*
 * The kernel keeps two reads of a run waiting. If two of @size exceed the @limit of a narrowed
 * run, nothing is fetched ahead, and each goes in pieces of the length returned. Else that is 0.
 */
uint32_t readahead_pace(struct window_bounds *bounds, uint64_t limit, uint64_t size);

/* The length of the next piece to fetch, if all before @fetched_to is under way; or 0. */
uint64_t readahead_piece(const struct run *run, uint64_t fetched_to, uint64_t file_size);

/* Where the run will next have read to the end of a piece. It must have a window. */
uint64_t readahead_next_boundary(const struct run *run);

/* Where the nearest other run ahead of this one began, or UINT64_MAX. */
uint64_t readahead_frontier(const struct readahead *readahead, unsigned index);

/* How far out of order the reads of one run may come. */
static inline uint64_t readahead_tolerance(uint64_t size)
{
	return 8 * size;
}
