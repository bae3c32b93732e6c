/*
 * A block is one slot of a worker's arena. It is free, or one job's own, or shared: listed in a
 * table of the whole server under what it holds, so that jobs of any worker can send from it.
 * A shared block that nobody uses is kept until its worker needs the slot.
 *
 * Only the worker's loop takes from its `struct blocks`. Blocks that are not shared need no lock.
 */
#pragma once

#include <uthash.h>

#include "proto/base/arena.h"
#include "proto/base/loop.h"

/* Equal keys mean equal bytes. */
struct block_key {
	uint64_t file, version, index;
};

struct block {
	char *bytes;
	unsigned slot;
	int region;
	bool shared;
	int length; /* of a shared block once it is filled; negative if that failed */

	/* The table's own, under its lock. */
	struct blocks *home;
	struct block_key key;
	enum {
		BLOCK_FILLING,
		BLOCK_FILLED,
		BLOCK_FAILED
	} state;
	unsigned users;
	struct list entry, waiters;
	UT_hash_handle hh;
};

struct blocks {
	struct block *all;
	unsigned count;
	struct block **free; /* a stack: the slot used last is still in the processor's cache */
	unsigned free_count;
	unsigned shared_count;
	struct list kept; /* under the table's lock: those that are filled, the oldest first */
};

struct block_waiter {
	struct list entry;
	struct loop *loop;
	struct task filled;
};

enum block_role {
	BLOCK_ALONE,   /* the caller keeps its own */
	BLOCK_TO_FILL, /* its own is now shared: read all of it, and call block_filled() */
	BLOCK_AWAITED, /* it has another instead, and the waiter's task runs when that is filled */
	BLOCK_READY    /* it has another instead, which is filled */
};

int blocks_init(struct blocks *blocks, const struct arena *arena, int region);
/* Nobody may be using one. */
void blocks_destroy(struct blocks *blocks);

/* Makes sure that block_take() has one to give. False while all are in use. */
bool blocks_make_room(struct blocks *blocks);
struct block *block_take(struct blocks *blocks);
void block_release(struct block *block);

/* Trades the caller's own @block for the one of @key, or else lists it as that if @offer. */
enum block_role block_share(struct block **block, const struct block_key *key, bool offer,
			    struct block_waiter *waiter);
void block_filled(struct block *block, int length);

/*
 * Notes that @key is read from a drive, and tells whether that happened so shortly before that
 * keeping the block would have spared it. A guess, without a lock.
 */
bool block_recurs(const struct block_key *key);
/* How many blocks all workers together can keep. */
unsigned blocks_capacity(void);
