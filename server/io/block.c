/*
 * Shared blocks leave in the order that they came. Readers follow each other through a file, so the
 * least recently used block would be just the one that the last of them needs next.
 */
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
	return blocks->count * 7 / 8;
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
	list_init(&blocks->kept);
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
static bool evict(struct blocks *blocks)
{
	list_for_each(block, &blocks->kept, struct block, entry) {
		if (block->users)
			continue;
		list_remove(&block->entry);
		if (block->state == BLOCK_FILLED)
			HASH_DEL(table, block); /* NOLINT(*NullDereference): it is listed */
		block->shared = false;
		blocks->shared_count--;
		blocks->free[blocks->free_count++] = block;
		return true;
	}
	return false;
}

static bool lock_and_evict(struct blocks *blocks)
{
	bool evicted;

	pthread_mutex_lock(&lock);
	evicted = evict(blocks);
	pthread_mutex_unlock(&lock);
	return evicted;
}

void blocks_destroy(struct blocks *blocks)
{
	while (blocks->shared_count && lock_and_evict(blocks))
		;
	capacity -= shared_limit(blocks);
	free(blocks->all);
	free(blocks->free);
}

bool blocks_make_room(struct blocks *blocks)
{
	return blocks->free_count || lock_and_evict(blocks);
}

struct block *block_take(struct blocks *blocks)
{
	return blocks->free[--blocks->free_count];
}

void block_release(struct block *block)
{
	if (!block->shared) {
		block->home->free[block->home->free_count++] = block;
		return;
	}
	pthread_mutex_lock(&lock);
	if (!--block->users && block->state == BLOCK_FAILED)
		list_prepend(&block->home->kept, &block->entry);
	pthread_mutex_unlock(&lock);
}

/* Needs the lock. */
static enum block_role join(struct block *block, struct block_waiter *waiter)
{
	block->users++;
	if (block->state == BLOCK_FILLED)
		return BLOCK_READY;
	list_append(&block->waiters, &waiter->entry);
	return BLOCK_AWAITED;
}

/* Needs the lock. */
static enum block_role enlist(struct block *block, const struct block_key *key)
{
	struct blocks *home = block->home;

	if (home->shared_count == shared_limit(home) && !evict(home))
		return BLOCK_ALONE;
	home->shared_count++;
	block->shared = true;
	block->key = *key;
	block->state = BLOCK_FILLING;
	block->users = 1;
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
	else
		list_append(&block->home->kept, &block->entry);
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
