/*
 * Finds the sequential streams among the reads of one open file, and says how far ahead of each to
 * read. Pure policy: it knows no slots, locks or clock.
 */
#pragma once

#include "proto/base/macros.h"

#define READAHEAD_STREAMS 64

struct readahead_stream {
	uint64_t start, next; /* the range that it has covered */
	uint64_t bytes, reads;
	uint64_t window;     /* how far beyond next to read; 0 until the stream has proved itself */
	uint64_t calm_bytes; /* read while most of the window was ready */
	uint64_t used;
};

/* All zeros is the start. */
struct readahead {
	struct readahead_stream streams[READAHEAD_STREAMS];
	unsigned count, latest;
	uint64_t reads;
	uint64_t false_start; /* runs this long have ended with their read-ahead unused */
};

/* For a reader that has read nothing yet: takes it that stream 0 will start at the file's start. */
void readahead_presume(struct readahead *readahead, uint64_t limit);
/* Whether the reads so far would have used all that presuming fetches. */
bool readahead_as_presumed(const struct readahead *readahead, uint64_t file_size);

/* The stream of a read. If it is a new one, *@fresh is set: forget what that index had fetched. */
unsigned readahead_observe(struct readahead *readahead, uint64_t offset, uint64_t size,
			   bool *fresh);

/*
 * Sets the window after a read of @size. Up to @ready_to, nothing that was asked of the network is
 * still awaited; it is 0 if this very read has to wait.
 */
void readahead_adapt(struct readahead *readahead, unsigned index, uint64_t size, uint64_t ready_to,
		     uint64_t limit);

/* The length of the next piece to fetch, if all before @fetched_to is under way; or 0. */
uint64_t readahead_piece(const struct readahead_stream *stream, uint64_t fetched_to,
			 uint64_t file_size);

/* Where the nearest other stream ahead of this one began, or UINT64_MAX. */
uint64_t readahead_frontier(const struct readahead *readahead, unsigned index);

/* How far out of order the reads of one stream may come. */
static inline uint64_t readahead_tolerance(uint64_t size)
{
	return 8 * size;
}
