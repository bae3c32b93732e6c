/*
 * The data buffers of a mount, shared by its workers, and the mount's depth. Memory is lent by the
 * block, to one lane. A slot is a whole block, or a piece of one that a worker has cut for a read.
 * Only taking a block needs the lock; what comes back is listed by whoever takes it next.
 */
#pragma once

#include "client/cache/lock.h"
#include "client/cache/sizing.h"
#include "client/remote/queue.h"
#include "proto/base/arena.h"
#include "proto/base/pool.h"

#define SLOT_SIZE WIRE_BLOCK_SIZE
#define PIECE_UNIT (4 * KIB)

enum slot_use {
	SLOT_DEMANDED, /* a read that somebody waits for */
	SLOT_AHEAD,    /* a guess: it takes no slot from anybody, and leaves some free */
	SLOT_CALL,     /* a listing, a link or an open: no part of the depth */
};

struct slot {
	struct block *block;
	char *data;
	atomic_uint references;
	enum slot_use use;

	/* For reads, under the lock of the file. */
	struct request request;
	struct task handover;
	struct cache_file *file;
	bool in_flight;
	struct list waiters;
	struct list entry; /* on a run's list, or a fill's */
	uint64_t unread;
	uint64_t ahead; /* how far past its reader it ended when it was asked for */

	/* If it is to be stored. */
	struct fill *fill;
	uint64_t permit;
	struct work store;
	bool stored;
};

struct block {
	struct block *next_free, *next_returned;
	char *data;
	uint64_t lane, lent_at;
	bool in_depth;
	_Atomic uint64_t loan; /* its number in the upper half; below, the slots not yet returned */
	atomic_uint references; /* its slots, and the loan */
	struct slot whole;
};

/* The blocks that one worker is cutting pieces from. All zeros is the start. */
struct cutter {
	struct remnant {
		struct block *block;
		uint64_t lane;
		uint32_t loan, offset, pieces_left;
	} remnants[8];
	unsigned next;
};

struct slots {
	struct arena arena;
	int region;
	struct block *all;
	unsigned count, depth, pieces_per_block;
	/* Under the lock: releases a slot of finished read-ahead, if it can. */
	bool (*reclaim)(struct slots *slots, enum slot_use wanted_for);

	struct lock lock;
	struct block *free;
	unsigned free_count;
	struct shares lent, reads; /* in blocks */
	bool exhausted;            /* set by a refusal that was for want of a free block */

	struct block *_Atomic returned, *_Atomic released;
	atomic_uint in_flight, peak; /* in reads */
};

int slots_init(struct slots *slots, struct client *client, const struct sizing *sizing,
	       struct failure *failure);
void slots_destroy(struct slots *slots);

/* These need the lock. A slot comes with one reference, and is lent until slot_return(). */
struct slot *slots_take(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now);
unsigned slots_count_free(struct slots *slots, uint64_t now);
/* Whether half of the blocks, and of the depth, are unused. */
bool slots_plentiful(struct slots *slots, uint64_t now);

/* Makes @piece a demanded slot of @length, out of what @cutter has left. It needs no lock. */
bool slots_cut(struct slots *slots, struct cutter *cutter, struct slot *piece, uint64_t lane,
	       size_t length);
/* The same out of a new block, which needs the lock. Without @cutter the rest is the caller's. */
bool slots_cut_new(struct slots *slots, struct cutter *cutter, struct slot *piece, uint64_t lane,
		   size_t length, uint64_t now);
/* Cuts @piece from that rest, while @before is still lent. It needs no lock. */
struct slot *slots_cut_behind(struct slots *slots, const struct slot *before, size_t its_length,
			      struct slot *piece);

/* Nothing can write to it any more. True if that ends the loan of its block. */
bool slot_return(struct slots *slots, struct slot *slot);
void slot_release(struct slots *slots, struct slot *slot);
