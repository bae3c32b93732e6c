/*
 * The requests that have been read and not answered. Each is read straight into memory that
 * outlives the process, so that a successor can serve it again on any kernel.
 */
#pragma once

#include <stdatomic.h>

#include "client/fs/reply.h"
#include "client/remote/options.h"

/* The kernel has at most 65,535 in the background, and one more for each waiting thread. */
#define JOURNAL_PLACES (1U << 17)
/* The kernel wants room for the largest write, although it sends none. */
#define REQUEST_BUFFER_SIZE (MIB + 8 * KIB)

struct place {
	struct fuse_in_header head; /* without a unique while the place is free */
	char body[328];             /* all that counts of any request */
	uint64_t arrived_at;
	uint32_t next_free;
	uint8_t descriptor;
	uint8_t owner; /* a reader's number plus one */
	bool inherited;
};

struct journal_file {
	atomic_uint used;
	atomic_bool proven; /* its process has answered all that it inherited, or else something */
	struct place places[JOURNAL_PLACES];
};

/* Places count from 1. */
struct journal {
	struct journal_file *file;
	atomic_uint fresh, inherited;
	uint64_t *uniques; /* of the inherited ones, in order, until they are replayed */
	struct journal_reader {
		unsigned free;
		atomic_uint returned;
		char apart[56];
	} readers[THREADS_MAX];
};

/* For journal_read(); or NULL. */
struct fuse_in_header *journal_buffer(void);

/*
 * Reads a request from @fd, which is the channel's @descriptor, into @buffer. Returns 0 or a
 * negative errno. The caller's place is 0 if the request gets no answer or could not be noted.
 */
int journal_read(struct journal *journal, unsigned reader, int fd, unsigned descriptor,
		 struct fuse_in_header *buffer, struct caller *caller);
/* From any thread. */
void journal_answered(struct journal *journal, unsigned place);

/* For a successor, before any reader: keeps the requests that the kernel still waits for. */
int journal_inherit(struct journal *journal, struct channel *channel);
bool journal_has_inherited(const struct journal *journal, uint64_t unique);
/* Gives the next of those after @caller's place, as journal_read() would. */
bool journal_replay(struct journal *journal, struct fuse_in_header *buffer, struct caller *caller);
