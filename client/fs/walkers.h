/*
 * Tells programs that want names alone, like find or os.walk, from those that go on to stat them.
 * Attributes cost ten times what names do, on the server's disk and in the kernel here. But the
 * kernel never says whether those that we gave it were used, so a thread that lists one directory
 * after another is tested: one file of each goes without, and we see if it is looked up.
 *
 * Pure policy over a small table, with a lock of its own. A wrong guess costs only round trips.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "proto/base/macros.h"

enum listing_detail {
	DETAIL_ALL,
	DETAIL_ALL_BUT_ONE,
	DETAIL_NAMES, /* attributes for directories only */
};

/* All zeros is the start. */
struct walkers {
	pthread_mutex_t lock;
	struct walker {
		pid_t thread;
		unsigned tests;
		bool wants_attributes;
		uint64_t seen_at;
	} table[64];
};

/* @thread opens a directory. */
enum listing_detail walkers_choose(struct walkers *walkers, pid_t thread, uint64_t now);
/* One file was listed to @thread without its attributes. */
void walkers_tested(struct walkers *walkers, pid_t thread);
/* Somebody has looked up a file that was listed to @thread without them. */
void walkers_missed(struct walkers *walkers, pid_t thread);
