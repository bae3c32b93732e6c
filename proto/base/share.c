/* The table of holders. It has one entry for each busy export, so a linear search is enough. */
#include "proto/base/share.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

int shares_init(struct shares *shares, unsigned capacity)
{
	*shares = (struct shares){ .capacity = capacity };
	shares->holders = calloc(capacity, sizeof(*shares->holders));
	return shares->holders ? 0 : -ENOMEM;
}

void shares_destroy(struct shares *shares)
{
	free(shares->holders);
	shares->holders = NULL;
}

static struct share *find(const struct shares *shares, uint64_t key)
{
	for (unsigned i = 0; i < shares->holder_count; i++) {
		if (shares->holders[i].key == key)
			return &shares->holders[i];
	}
	return NULL;
}

bool shares_allow(const struct shares *shares, uint64_t key, unsigned wanted)
{
	const struct share *share = find(shares, key);

	return share_allows(share ? share->held : 0, wanted, shares->capacity - shares->held);
}

static bool is_hung(const struct share *share, uint64_t now)
{
	return share && now > share->progressed_at + SHARE_STALL_TIME;
}

unsigned shares_hung(const struct shares *shares, uint64_t now)
{
	unsigned held = 0;

	for (unsigned i = 0; i < shares->holder_count; i++)
		held += is_hung(&shares->holders[i], now) ? shares->holders[i].held : 0;
	return held;
}

bool shares_within_depth(const struct shares *shares, uint64_t key, unsigned depth, uint64_t now)
{
	if (shares->held < depth)
		return true;
	return !is_hung(find(shares, key), now) && shares->held - shares_hung(shares, now) < depth;
}

void shares_take(struct shares *shares, uint64_t key, unsigned amount, uint64_t now)
{
	struct share *share = find(shares, key);

	assert(amount && shares->held + amount <= shares->capacity);
	if (!share) {
		share = &shares->holders[shares->holder_count++];
		*share = (struct share){ .key = key, .progressed_at = now };
	}
	share->held += amount;
	shares->held += amount;
}

void shares_give_back(struct shares *shares, uint64_t key, unsigned amount, uint64_t now)
{
	struct share *share = find(shares, key);

	assert(share && share->held >= amount);
	share->held -= amount;
	share->progressed_at = now;
	shares->held -= amount;
	if (!share->held)
		*share = shares->holders[--shares->holder_count];
}
