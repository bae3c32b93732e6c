/* Keeps shared blocks in a segmented LRU, so that what is read only once goes first. */
#include "server/io/block.h"

#include <errno.h>
#include <stdlib.h>

#include "proto/base/hash.h"
#include "proto/wire.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *table;
static atomic_uint capacity;

/* Users on other workers hold no share of this one's slots, so they must not get them all. */
static unsigned shared_limit(const struct blocks *blocks)
{
	return blocks->count * 3 / 4;
}

/* What the reads of one export leave free at the least (share.h), so that no scan takes these. */
static unsigned proven_limit(const struct blocks *blocks)
{
	return (blocks->count - 1) / 3;
}

int blocks_init(struct blocks *blocks, const struct arena *arena, int region)
{
	unsigned count = arena->size / WIRE_BLOCK_SIZE;

	*blocks = (struct blocks){
		.all = calloc(count, sizeof(struct block)),
		.free = calloc(count, sizeof(struct block *)),
	};
	if (!blocks->all || !blocks->free)
		return -ENOMEM;
	blocks->count = count;
	list_init(&blocks->unproven);
	list_init(&blocks->proven);
	for (unsigned slot = count; slot--;) {
		struct block *block = &blocks->all[slot];

		*block = (struct block){ .bytes = arena->base + slot * WIRE_BLOCK_SIZE,
					 .slot = slot,
					 .region = region,
					 .home = blocks };
		list_init(&block->entry);
		list_init(&block->waiters);
		blocks->free[blocks->free_count++] = block;
	}
	capacity += shared_limit(blocks);
	return 0;
}

/* Needs the lock. */
static void unqueue(struct block *block)
{
	block->home->proven_count -= block->proven;
	list_remove(&block->entry);
}

/* Needs the lock. */
static bool evict(struct blocks *blocks, struct list *kept)
{
	struct block *block = list_first(kept, struct block, entry);

	if (!block)
		return false;
	unqueue(block);
	if (block->state == BLOCK_FILLED)
		HASH_DEL(table, block); /* NOLINT(*NullDereference): a filled block is listed */
	block->shared = false;
	blocks->shared_count--;
	blocks->free[blocks->free_count++] = block;
	return true;
}

static bool evict_any(struct blocks *blocks)
{
	bool evicted;

	pthread_mutex_lock(&lock);
	evicted = evict(blocks, &blocks->unproven) || evict(blocks, &blocks->proven);
	pthread_mutex_unlock(&lock);
	return evicted;
}

void blocks_destroy(struct blocks *blocks)
{
	while (blocks->shared_count && evict_any(blocks))
		;
	capacity -= shared_limit(blocks);
	free(blocks->all);
	free(blocks->free);
}

bool blocks_make_room(struct blocks *blocks)
{
	return blocks->free_count || evict_any(blocks);
}

struct block *block_take(struct blocks *blocks)
{
	return blocks->free[--blocks->free_count];
}

/* Needs the lock. */
static void keep(struct block *block)
{
	struct blocks *home = block->home;

	if (block->state == BLOCK_FAILED) {
		block->proven = false;
		list_prepend(&home->unproven, &block->entry);
		return;
	}
	list_append(block->proven ? &home->proven : &home->unproven, &block->entry);
	home->proven_count += block->proven;
	if (home->proven_count > proven_limit(home)) {
		struct block *oldest = list_first(&home->proven, struct block, entry);

		unqueue(oldest);
		oldest->proven = false;
		list_append(&home->unproven, &oldest->entry);
	}
}

void block_release(struct block *block)
{
	if (!block->shared) {
		block->home->free[block->home->free_count++] = block;
		return;
	}
	pthread_mutex_lock(&lock);
	if (!--block->users)
		keep(block);
	pthread_mutex_unlock(&lock);
}

/* Needs the lock. */
static enum block_role join(struct block *block, struct block_waiter *waiter)
{
	if (!block->users++)
		unqueue(block);
	block->proven = true;
	if (block->state == BLOCK_FILLED)
		return BLOCK_READY;
	list_append(&block->waiters, &waiter->entry);
	return BLOCK_AWAITED;
}

/* Needs the lock. */
static enum block_role enlist(struct block *block, const struct block_key *key)
{
	struct blocks *home = block->home;

	if (home->shared_count == shared_limit(home) && !evict(home, &home->unproven))
		return BLOCK_ALONE;
	home->shared_count++;
	block->shared = true;
	block->key = *key;
	block->state = BLOCK_FILLING;
	block->users = 1;
	block->proven = false;
	HASH_ADD(hh, table, key, sizeof(*key), block);
	return BLOCK_TO_FILL;
}

enum block_role block_share(struct block **block, const struct block_key *key, bool offer,
			    struct block_waiter *waiter)
{
	enum block_role role = BLOCK_ALONE;
	struct block *listed;

	pthread_mutex_lock(&lock);
	HASH_FIND(hh, table, key, sizeof(*key), listed);
	if (listed)
		role = join(listed, waiter);
	else if (offer)
		role = enlist(*block, key);
	pthread_mutex_unlock(&lock);
	if (listed) {
		block_release(*block);
		*block = listed;
	}
	return role;
}

void block_filled(struct block *block, int length)
{
	struct block_waiter *waiter;
	struct list waiters;

	list_init(&waiters);
	pthread_mutex_lock(&lock);
	block->length = length;
	block->state = length < 0 ? BLOCK_FAILED : BLOCK_FILLED;
	if (length < 0)
		HASH_DEL(table, block);
	list_splice(&waiters, &block->waiters);
	pthread_mutex_unlock(&lock);
	while ((waiter = list_pop(&waiters, struct block_waiter, entry)))
		loop_post(waiter->loop, &waiter->filled);
}

bool block_recurs(const struct block_key *key)
{
	/* Half of a key's hash, and which read in the count of all it was. */
	static _Atomic uint64_t seen[16384];
	static _Atomic uint32_t reads;
	uint64_t hash = hash64(0, key, sizeof(*key));
	uint32_t now = ++reads;
	uint64_t before = atomic_exchange(&seen[hash % ARRAY_SIZE(seen)], hash >> 32 << 32 | now);

	return before >> 32 == hash >> 32 && now - (uint32_t)before <= capacity;
}

unsigned blocks_capacity(void)
{
	return capacity;
}
