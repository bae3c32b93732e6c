/* Reads of open files, served from read-ahead or fetched. Any worker may call, with its fetcher. */
#pragma once

#include <sys/uio.h>

#include "client/cache/fetcher.h"
#include "client/cache/prefetch.h"

#define READ_PARTS_MAX 4

/* What all opens of a file share. Read-ahead that is still in flight keeps it beyond the last. */
struct cache_file {
	atomic_uint references;
	struct file_label label;
	struct lock lock;
	struct reader *shared_reader; /* for all who read through the page cache */
	struct fill *fill;            /* likewise, once one of them has had a permit */
	struct timing timing;
	char path[];
};

struct read {
	struct cache_file *file;
	uint64_t offset, length; /* one block at most */
	const atomic_bool *abandoned;
	/* Under the file's lock, if done() will not come from within read_start(). */
	void (*must_wait)(struct read *read, struct fetcher *fetcher);
	/* On the thread that landed the last part. The result is valid until read_end(). */
	void (*done)(struct read *read, struct fetcher *fetcher);

	struct permit permit; /* if it is for the page cache, and that may be filled */

	int error;
	struct iovec data[READ_PARTS_MAX];
	unsigned part_count;
	uint64_t received; /* less than the length only where the file ends now */
	uint64_t version;  /* the file's after the last of these bytes was read; 0 if that is unsure
			    */

	/* The cache's own. */
	struct part {
		struct list entry; /* among the slot's waiters */
		struct read *read;
		struct slot *slot;
	} parts[READ_PARTS_MAX];
	unsigned awaited;
	struct list entry; /* among those that are ready */
	uint32_t piece;    /* see readahead_pace() */
	struct claim claim;
	struct slot own; /* for what read-ahead lacks */
};

/* With one reference, or NULL. */
struct cache_file *cache_file_create(const struct wire_identity *identity, const char *path);
void cache_file_release(struct cache_file *file);
/* The file of its permits, if its misses have taught it anything; else 0. */
uint64_t cache_file_planned_for(struct cache_file *file);

/* The steps of a read, for reader.c. These need the file's lock. */

/* The range of the slot's request is set. */
void cache_file_fetch(struct fetcher *fetcher, struct cache_file *file, struct slot *slot,
		      uint32_t piece);
uint64_t cache_file_window_limit(struct fetcher *fetcher, const struct cache_file *file, bool plan);
/* Fetches what the plan wants, as far as the window goes and @beyond so many slots. */
void cache_file_fetch_planned(struct fetcher *fetcher, struct cache_file *file, unsigned beyond);
/* The fill whose slots and plan are good for @read, or NULL. */
struct fill *read_fill(const struct read *read);
/* Gives the read all its parts. False if there is no slot for the last; then it awaits none. */
bool read_gather(struct fetcher *fetcher, struct read *read, struct window *window);

/* These do not. A read waits for a slot holding none, so that waiters cannot block each other. */
void read_wait_for_slot(struct fetcher *fetcher, struct read *read);
/* All its parts have landed. Only the last can have failed or be short. */
void read_finish(struct fetcher *fetcher, struct read *read);

/* For whoever started it, after done(). */
void read_end(struct fetcher *fetcher, struct read *read);
