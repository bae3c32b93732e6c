/*
 * Read-ahead as it is held in slots: which run has which, who gets the next, and who gives one up.
 * Whatever takes a reader or a run needs the lock of its file.
 */
#pragma once

#include "client/cache/fill.h"
#include "client/cache/readahead.h"

/* What one run of a reader has fetched. */
struct window {
	struct lock *lock; /* its file's */
	struct list slots; /* by offset; each has a reference from here */
	atomic_uint slot_count;
	uint64_t fetched_to;
	uint64_t refused_until; /* it asks for no slot before its run has come this far */
	bool may_be_listed;

	/* Under the lock of the slots. */
	struct list entry;        /* among the active or the idle, least recently read first */
	struct list holder_entry; /* if it is active, and may have slots */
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
	struct claims claims;
	struct fills fills;
	struct window_bounds bounds;
	struct list active, holders, idle; /* under the lock of the slots */
	atomic_uint active_count;
	_Atomic uint64_t fetched_bytes, wasted_bytes;
	_Atomic uint64_t readers_size, readers_limit; /* a limit of 0 is none */
};

/* Destroy its slots even if this fails. */
int cache_init(struct cache *cache, struct client *client, const struct sizing *sizing,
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

/*
 * Adds what @run lacks to the window's slots, with the offset and length of each request set.
 * Returns the first of them, or NULL.
 */
struct slot *prefetch_fill(struct borrower *borrower, struct window *window, const struct run *run,
			   uint64_t lane, uint64_t file_size);
/* Until it fetches again the run has no share, and is the first to lose its slots. */
void prefetch_mark_idle(struct cache *cache, struct window *window);
