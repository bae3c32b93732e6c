/*
 * Read-ahead as it is held in slots: which run has which, who gets the next, and who gives one up.
 * Whatever takes a reader or a run needs the lock of its file.
 */
#pragma once

#include "client/cache/readahead.h"
#include "client/cache/slots.h"

/* What one run of a reader has fetched. */
struct window {
	struct lock *lock; /* its file's */
	struct list slots; /* by offset; each has a reference from here */
	atomic_uint slot_count;
	uint64_t fetched_to;
	bool may_be_listed;

	/* Under the lock of the slots. */
	struct list entry; /* among the active or the idle, least recently read first */
	bool active;
	uint64_t read_at;
};

/* The runs of one open, or of a file's page cache. */
struct reader {
	struct readahead policy;
	struct window windows[READAHEAD_RUNS];
};

struct cache {
	struct slots slots;
	struct window_bounds bounds;
	struct list active, idle; /* under the lock of the slots */
	atomic_uint active_count;
	_Atomic uint64_t fetched_bytes, wasted_bytes;
};

/* Destroy its slots even if this fails. */
int cache_init(struct cache *cache, struct client *client, size_t size, int node,
	       struct failure *failure);

/* Drops what a run has fetched; or readies a new one, whose file has @lock. */
void prefetch_clear(struct cache *cache, struct window *window, struct lock *lock);
/* Drops what lies before @offset. */
void prefetch_pass(struct cache *cache, struct window *window, uint64_t offset);

/* The slot that has, or will have, the byte at @offset; or NULL. */
struct slot *prefetch_find(struct window *window, uint64_t offset);
/* Where the first slot begins that has not landed; or UINT64_MAX. */
uint64_t prefetch_ready_to(struct window *window);
/* A read will take @length bytes of the slot, to which it must hold a reference. */
void prefetch_consume(struct cache *cache, struct window *window, struct slot *slot,
		      uint64_t length);

/* The next slot of @run, with the offset and length of its request set; or NULL. */
struct slot *prefetch_next(struct cache *cache, struct window *window, const struct run *run,
			   uint64_t lane, uint64_t file_size, uint64_t now);
/* Until it fetches again the run has no share, and is the first to lose its slots. */
void prefetch_mark_idle(struct cache *cache, struct window *window);
