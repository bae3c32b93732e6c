/*
 * The mount's locks. Each knows its holder and its place in the order, so that a function can
 * assert what it needs, and a wrong order fails at once, not in a rare deadlock.
 */
#pragma once

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* A thread may wait for a lock only if all that it holds come earlier here. */
enum lock_rank {
	LOCK_OPEN,     /* the opens of a node, and what its page cache holds */
	LOCK_FILE,     /* a file's readers, their read-ahead, and who waits for it */
	LOCK_SLOTS,    /* the free blocks, the depth, and the lines of claims */
	LOCK_WATCHDOG, /* one worker's waiting requests */
	LOCK_TABLES,   /* nodes and handles */
	LOCK_HABITS,
	LOCK_RANKS
};

struct lock {
	pthread_mutex_t mutex;
	const void *_Atomic holder;
	enum lock_rank rank;
};

void lock_init(struct lock *lock, enum lock_rank rank);
void lock_take(struct lock *lock);
/* Never waits, so it may go against the order. */
bool lock_try(struct lock *lock);
void lock_drop(struct lock *lock);
/* By this thread. */
bool lock_held(const struct lock *lock);
