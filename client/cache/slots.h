/* The data buffers of a mount, shared by its workers, and the mount's depth. */
#pragma once

#include "client/cache/lock.h"
#include "client/remote/queue.h"
#include "proto/base/arena.h"

#define SLOT_SIZE WIRE_BLOCK_SIZE

struct fetcher;

enum slot_use {
	SLOT_DEMANDED, /* a read that somebody waits for */
	SLOT_AHEAD,    /* a guess: it takes no slot from anybody, and leaves some free */
	SLOT_CALL,     /* a listing, a link or an open: no part of the depth */
};

struct slot {
	struct list entry; /* on the free list, or on a run's */
	struct slot *next_released;
	char *data;
	atomic_uint references;
	enum slot_use use;
	uint64_t lane;

	/* For reads, under the lock of the file. */
	struct request request;
	struct cache_file *file;
	bool in_flight;
	struct list waiters;
	uint64_t unread;
	uint64_t ahead; /* how far past its reader it ended when it was asked for */
};

/* Somebody who waits for a slot. */
struct claim {
	struct list entry;
	enum slot_use use;
	uint64_t lane;
	const atomic_bool *abandoned;
	struct slot *slot; /* once it is granted; NULL if it was abandoned */
	/* Without a lock, on the thread of whichever @fetcher freed the slot. */
	void (*granted)(struct claim *claim, struct fetcher *fetcher);
};

struct slots {
	struct lock lock;
	struct arena arena;
	int region;
	struct slot *all;
	unsigned count, free_count, depth, peak;
	struct list free, claims;
	struct shares lent, reads;
	/* Under the lock: releases a slot of finished read-ahead, if it can. */
	bool (*reclaim)(struct slots *slots, enum slot_use wanted_for);

	struct slot *_Atomic released; /* free too, but not yet listed; this spares a lock */
	atomic_bool claimed;
};

int slots_init(struct slots *slots, struct client *client, size_t size, int node,
	       struct failure *failure);
void slots_destroy(struct slots *slots);

/* These two need the lock. A slot comes with one reference, and is lent until slot_returned(). */
struct slot *slots_take_locked(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now);
unsigned slots_count_free(struct slots *slots);

struct slot *slots_take(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now);
/* Whether half of the slots, and of the depth, are unused. */
bool slots_plentiful(struct slots *slots);

/* Each of these three must be followed by slots_grant(), once no lock is held. */
void slots_wait(struct slots *slots, struct claim *claim);
void slot_returned(struct slots *slots, struct slot *slot, uint64_t now);
void slot_release(struct slots *slots, struct slot *slot);
/* Serves the claims that can be served now. */
void slots_grant(struct slots *slots, struct fetcher *fetcher, uint64_t now);
