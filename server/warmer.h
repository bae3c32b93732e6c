/*
 * A file whose inode is not cached costs its open a trip through the pool. Loaders open a
 * directory's files in random order, and in the end all of them, so the warmer gets the kernel to
 * cache their neighbours. It does a bounded amount for each miss, on one thread of the pool.
 *
 * Each worker has one, which only its thread calls.
 */
#pragma once

#include "server/catalog.h"
#include "server/pool.h"

struct warmer {
	int credit; /* in names; a batch may overdraw it */
	bool busy;  /* the errand has the fields below */
	struct errand errand;

	/* The directory in hand. */
	uint64_t export_id;
	char path[PATH_MAX];
	long position; /* 0: none */

	struct catalog *catalog;
	unsigned visited;
};

/* The warmer must not be busy when its loop ends. */
void warmer_init(struct warmer *warmer, struct loop *loop);

/* The file at @path within @export was not cached. */
void warmer_missed(struct warmer *warmer, struct catalog *catalog, const struct export *export,
		   const char *path);
