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
	struct claim claim;
	struct slot own; /* for what read-ahead lacks */
};

/* With one reference, or NULL. */
struct cache_file *cache_file_create(const struct wire_identity *identity, const char *path);
void cache_file_release(struct cache_file *file);
/* The file of its permits, if its misses have taught it anything; else 0. */
uint64_t cache_file_planned_for(struct cache_file *file);

/*
 * @place holds the reader of an open, or the shared one, and starts as NULL. Nothing is fetched
 * ahead past @end. A new reader that is @presumed to read the whole file gets a window at once.
 */
void read_start(struct fetcher *fetcher, struct read *read, struct reader **place, uint64_t end,
		bool presumed);
void read_end(struct fetcher *fetcher, struct read *read);

/* Starts the shared reader as presumed, before its first read, if buffers are to spare. */
void reader_presume(struct fetcher *fetcher, struct cache_file *file, uint64_t end);
/* Frees it. Returns how it read a file of @size: 1 as presumed, 0 otherwise, -1 not at all. */
int reader_close(struct cache *cache, struct cache_file *file, struct reader **place,
		 uint64_t size);
