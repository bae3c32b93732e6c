/* Regular files while they are open. */
#pragma once

#include "client/fs/state.h"

/* What all opens of a node share; under its open lock. */
struct open_node {
	struct cache_file *file;

	struct wire_attributes attributes; /* for when the server has lost it; mode 0: not known */
};

/* The largest file that comes whole with its open. */
static inline size_t open_data_limit(const struct fs *fs)
{
	return fs->options->cache == CACHE_NONE || !fs->cache.bounds.largest ? 0 : WIRE_BLOCK_SIZE;
}

/* The open of @handle has returned to its caller, so the pages that it was to drop are gone. */
static inline void open_has_returned(struct node *node, const struct handle *handle)
{
	uint64_t drop = handle->drop;

	if (drop && node->drop == drop)
		atomic_compare_exchange_strong(&node->drop, &drop, 0);
}

/* Counts one more handle of @node. Needs its open lock, once workers run. */
int open_enter(struct fs *fs, struct node *node, const char *path);

/* Counts a read of @caller that is about to be answered with that many bytes, or an error. */
void open_count_read(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
		     const struct cache_file *file, ssize_t result);
