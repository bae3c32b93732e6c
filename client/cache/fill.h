/*
 * A file's plan as it is carried out: each piece takes a slot, is fetched, and is stored into the
 * page cache by the pool. Until then reads find it here. All but the storing needs the file's lock.
 */
#pragma once

#include "client/cache/claims.h"
#include "client/cache/plan.h"

/* The right to store pages. Whoever gave it may take it back at any time. */
struct permit {
	uint64_t file, number; /* number 0 is none */
};

/* What the fills of a mount share. */
struct fills {
	/* On a thread of the pool, where it may wait for reads. False if it has not stored them. */
	bool (*store)(struct fills *fills, struct permit permit, const struct request *fetched);

	atomic_uint slots, active; /* fills that hold any */
	atomic_uint works;         /* in the pool */
	atomic_bool stopping;
	_Atomic uint64_t stored_bytes, stored_at_survey;

	_Atomic uint64_t room, room_seen_at; /* for pages, on this machine and in our cgroup */
	_Atomic uint64_t promised;           /* the sizes of the open files that are being bought */
	atomic_bool surveying;
	struct work survey;
};

struct fill {
	struct fills *fills;
	uint64_t file, permit;
	struct plan plan;
	struct list slots; /* each has a reference from here */
	unsigned slot_count;
	bool paused;
	uint64_t promised;
	uint64_t stored_bytes;
	uint64_t first_miss, last_miss; /* that count, by the bytes that others had stored */
	uint64_t timed_from, timed_bytes;
};

/* NULL without memory. */
struct fill *fill_create(struct fills *fills, uint64_t file);
/* It must have no slots left. */
void fill_destroy(struct fill *fill);

/*
 * The page cache lacks @miss, in a file of @size. True if it is, or will be, in one of the fill's
 * slots. With another @permit, all that was fetched before is forgotten.
 */
bool fill_observe(struct fill *fill, struct loop *loop, uint64_t permit, uint64_t size,
		  struct span miss);
/* The file was closed. What is under way is still stored, and the next miss goes on from there. */
void fill_pause(struct fill *fill);

/* The slot that has, or will have, the byte at @offset; or NULL. */
struct slot *fill_find(struct fill *fill, uint64_t offset);
/* A slot for the next piece with its range set, unless the fill has @limit already; or NULL. */
struct slot *fill_take(struct fill *fill, struct borrower *borrower, uint64_t lane, unsigned limit);

/* The slot has landed. If this is true, @stored will run on @loop. fill_end() follows either way.
 */
bool fill_store(struct fill *fill, struct slot *slot, struct loop *loop,
		void (*stored)(struct task *task));
void fill_end(struct fill *fill, struct slots *slots, struct slot *slot, uint64_t now);

/* It may block. Call it before the first read, or a run would take a file that waits for this. */
void fills_measure_room(struct fills *fills);
