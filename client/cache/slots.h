/*
 * The data buffers of a mount, shared by its workers, and the mount's depth. All functions but the
 * first two need the lock, which also guards read-ahead (prefetch.h) and what waits on a slot.
 */
#pragma once

#include "client/remote/queue.h"
#include "proto/base/arena.h"

#define SLOT_SIZE WIRE_BLOCK_SIZE

struct worker;

enum slot_use {
	SLOT_DEMANDED, /* a read that somebody waits for */
	SLOT_AHEAD,    /* a guess: it takes no slot from anybody, and leaves some free */
	SLOT_CALL,     /* a listing, a link or an open: no part of the depth */
};

struct slot {
	struct list entry; /* on the free list, or on a stream's */
	char *data;
	unsigned references;
	enum slot_use use;
	uint64_t lane;
	bool lent; /* to a request */

	/* For reads. */
	struct request request;
	struct file *file;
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
	/*
	 * Without the lock, on whichever worker freed the slot. @slot is NULL if it was abandoned.
	 */
	void (*granted)(struct claim *claim, struct slot *slot, struct worker *worker);
	struct slot *slot;
};

struct slots {
	pthread_mutex_t lock;
	struct arena arena;
	int region;
	struct slot *all;
	unsigned count, free_count, depth, peak;
	struct list free, claims;
	struct shares lent, reads;
	/* Frees a slot of finished read-ahead, if it can. */
	bool (*reclaim)(struct slots *slots);
};

int slots_init(struct slots *slots, struct client *client, size_t size, int node,
	       struct failure *failure);
void slots_destroy(struct slots *slots);

void slots_lock(struct slots *slots);
void slots_unlock(struct slots *slots);
/* Unlocks after slots or depth may have come free, and lets @worker serve those who waited. */
void slots_unlock_and_grant(struct slots *slots, struct worker *worker);

/* A slot that is lent and has one reference, or NULL. */
struct slot *slots_take(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now);
/* Whether a read of @lane would be within the depth and its share. */
bool slots_admit_read(const struct slots *slots, uint64_t lane, uint64_t now);
/* Whether so few are free that read-ahead must leave them. */
bool slots_scarce(const struct slots *slots);
/* Whether half of the slots, and of the depth, are unused. */
bool slots_plentiful(const struct slots *slots);
void slots_wait(struct slots *slots, struct claim *claim);

/* Its request is done. */
void slot_returned(struct slots *slots, struct slot *slot, uint64_t now);
void slot_release(struct slots *slots, struct slot *slot);
