/*
 * Who waits for a slot. Each lane has a line, and the lines take turns. Joining one needs no lock,
 * and a worker serves them at the end of a turn in which that can help, or when it takes the lock
 * for itself. So the cost depends on the number of lanes, and not on the number of waiters.
 * Small reads stand in line as parties that fill a block, which is cut for them without the lock.
 */
#pragma once

#include "client/cache/slots.h"

struct borrower;

struct claim {
	enum slot_use use;
	uint64_t lane;
	struct slot *piece; /* for a demanded slot: where to describe it, and its length */
	size_t length;
	const atomic_bool *abandoned;
	/* Without a lock, on the thread of whichever @borrower served it. */
	void (*granted)(struct claim *claim, struct borrower *borrower);
	struct slot *slot; /* once it is granted; NULL if it was abandoned */

	struct claim *next_arrival;
	struct list entry;
	struct list followers;  /* of the first in a line */
	struct list companions; /* of the first in a party */
	uint32_t party_bytes, party_size;
};

struct claims {
	struct slots *slots;
	struct list firsts; /* under the lock of the slots */
	uint64_t swept;     /* likewise: the count of abandoned requests at the last search */
	struct claim *_Atomic arrivals;

	/* What spares the lock. These may miss a line, but never show one that is not there. */
	_Atomic uint64_t lined_lanes[16];
	/* Lines that stand still this long wait for a hung export, and not for any return. */
	_Atomic uint64_t hopeful_until;
	atomic_bool waiting, due;
	atomic_bool starved; /* a release may help, as may read-ahead that nobody uses any more */
};

/* One worker's dealings with the slots. Only its thread may pass it. */
struct borrower {
	struct claims *claims;
	struct loop *loop;
	struct cutter cutter;
	struct list granted;
	struct task grant;
};

void claims_init(struct claims *claims, struct slots *slots);
void borrower_init(struct borrower *borrower, struct claims *claims, struct loop *loop);

/* Whether a newcomer of @lane would only find others waiting. */
bool claims_have_line(const struct claims *claims, uint64_t lane);
/* Takes the lock of the slots, and serves those who wait before the caller can take any. */
void borrower_lock(struct borrower *borrower);

/* Sets the claim's slot, if one is to be had at once. */
bool claim_try(struct borrower *borrower, struct claim *claim);
/* From now on any worker may grant it. */
void claim_wait(struct borrower *borrower, struct claim *claim);

/* Ends the loan of @slot; see slot_return(). */
void borrower_return(struct borrower *borrower, struct slot *slot);
/* Call this after returning or releasing slots, or holding the lock of a file. */
void borrower_attend(struct borrower *borrower);
/*
 * Call this now and then, with no lock held. It serves the lines, and ends abandoned claims if
 * @abandoned_count, which is raised after their flags, has changed.
 */
void borrower_sweep(struct borrower *borrower, uint64_t abandoned_count);
