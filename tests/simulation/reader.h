/* A user of a queue. It makes one random request after another, and judges each outcome. */
#pragma once

#include "client/remote/listing.h"
#include "tests/simulation/files.h"

#define READER_BUFFER_SIZE (3 * MIB)

/* The caller sets the first group and zeroes the rest. */
struct reader {
	struct queue *queue;
	char *buffer;
	int region;
	uint64_t longest_pause, longest_read;
	unsigned deadline_rate;

	struct timer pause;
	struct request request;
	bool busy, stopping, queue_is_ending;
	atomic_bool abandoned;
	size_t poisoned; /* this much of the buffer is ours to check */

	unsigned file_index;
	struct known_file file; /* as it was opened */
	struct wire_identity identity;
	bool opened;
	struct listing listing;
};

struct outcomes {
	uint64_t requests, bytes, listings, failed, timed_out, cancelled, stale;
};

extern struct outcomes outcomes;

void reader_start(struct reader *reader);
/* It makes no new request. */
void reader_stop(struct reader *reader);
void reader_destroy(struct reader *reader);
