/*
 * Keeps one holder from taking all of something scarce: buffers, tags, threads, depth.
 *
 * A holder may have about twice what it leaves free. Alone it gets two thirds; if it hangs, the
 * next gets two thirds of the rest, and so on. Nothing is set aside for the idle. Pure policy, no
 * locks.
 */
#pragma once

#include "proto/base/clock.h"
#include "proto/base/macros.h"

/* A holder that gives nothing back for this long is taken to be hung. */
#define SHARE_STALL_TIME SECOND

static inline bool share_allows(unsigned held, unsigned wanted, unsigned spare)
{
	return wanted <= spare && held <= 2 * (spare - wanted);
}

struct share {
	uint64_t key;
	unsigned held;
	uint64_t progressed_at;
};

/* Who holds how much of @capacity. Holders are named by a key, and exist while they hold any. */
struct shares {
	struct share *holders;
	unsigned holder_count, held, capacity;
};

int shares_init(struct shares *shares, unsigned capacity);
void shares_destroy(struct shares *shares);

bool shares_allow(const struct shares *shares, uint64_t key, unsigned wanted);
/* How much all hung holders have together. */
unsigned shares_hung(const struct shares *shares, uint64_t now);

/*
 * May @key take one more where all together should hold @depth at most? What hung holders have
 * counts against them only, or one dead drive would stop the reads of all others.
 */
bool shares_within_depth(const struct shares *shares, uint64_t key, unsigned depth, uint64_t now);

void shares_take(struct shares *shares, uint64_t key, unsigned amount, uint64_t now);
void shares_give_back(struct shares *shares, uint64_t key, unsigned amount, uint64_t now);
