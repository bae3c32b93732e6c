/* The shares are of what the three use now and could still get, so they follow the neighbours too.
 */
#include "client/fs/budget.h"

#include <malloc.h>

#include "client/cache/host.h"
#include "client/fs/forget.h"
#include "client/fs/state.h"
#include "proto/base/clock.h"

/* The rest is for the program, for what it cannot count, and for a successor's buffers. */
#define NODES_SHARE 3
#define LISTINGS_SHARE 8
#define READERS_SHARE 16
/* No share is less, so none needs checking until about this much is in use. */
#define LEAST MIB
#define LEAST_FOR_LISTINGS (2 * MIB) /* a report must fit */
#define CHECKS_PER_SHARE 16
#define CHECK_PERIOD SECOND
#define IDLE_CHECK_PERIOD (10 * SECOND)

static uint64_t used(struct fs *fs)
{
	uint64_t size = counter_get(&fs->tables.nodes.size) + fs->cache.readers_size;

	lock_take(&fs->tables.lock);
	size += fs->tables.kept.size;
	lock_drop(&fs->tables.lock);
	return size;
}

static uint64_t beside_buffers(const struct fs *fs, uint64_t memory)
{
	return memory - MIN(memory, fs->sizing.memory);
}

static void share_out(struct fs *fs, uint64_t memory)
{
	counter_set(&fs->budget.nodes, MAX(memory / NODES_SHARE, LEAST));
	fs->cache.readers_limit = MAX(memory / READERS_SHARE, LEAST);
	lock_take(&fs->tables.lock);
	kept_set_limit(&fs->tables.kept,
		       MIN(MAX(memory / LISTINGS_SHARE, LEAST_FOR_LISTINGS), KEPT_LISTINGS_SIZE));
	lock_drop(&fs->tables.lock);
}

bool budget_is_overdrawn(const struct fs *fs)
{
	uint64_t share = counter_get(&fs->budget.nodes);

	return share && counter_get(&fs->tables.nodes.size) > share + share / 4;
}

static void check(struct work *work)
{
	struct fs *fs = container_of(work, struct fs, budget.work);
	struct budget *budget = &fs->budget;
	uint64_t grown = counter_get(&fs->tables.nodes.grown), room = host_room_for_pages();
	uint64_t share, size;

	share_out(fs, MIN(used(fs) + room, beside_buffers(fs, memory_limit())));
	share = counter_get(&budget->nodes);
	size = counter_get(&fs->tables.nodes.size);
	counter_set(&budget->due_at, grown + share / CHECKS_PER_SHARE);
	/* What was in use at the last try most likely still is. */
	if (size > share && (grown != budget->grown_when_forgotten ||
			     share < budget->share_when_forgotten / 8 * 7)) {
		budget->grown_when_forgotten = grown;
		budget->share_when_forgotten = share;
		forget_names(fs, &budget->hand, 1 - 0.75 * (double)share / (double)size,
			     budget_is_overdrawn(fs));
		malloc_trim(0);
	}
	budget->checked_at = clock_now();
	budget->activity = grown + used(fs);
	lock_take(&fs->tables.lock);
	fs->resizes--;
	lock_drop(&fs->tables.lock);
}

static void checked(struct task *task)
{
	container_of(task, struct budget, work.finished)->checking = false;
}

/* The caller has set the flag. It counts as a resize, so that the mount's end waits for it. */
static void start_check(struct fs *fs)
{
	bool stopping;

	lock_take(&fs->tables.lock);
	stopping = fs->stopping;
	fs->resizes += !stopping;
	lock_drop(&fs->tables.lock);
	if (stopping)
		return;
	work_init(&fs->budget.work, (uintptr_t)&fs->budget, check, &fs->workers->loop, checked);
	pool_submit(&fs->budget.work);
}

void budget_note_growth(struct fs *fs)
{
	struct budget *budget = &fs->budget;

	if (counter_get(&fs->tables.nodes.grown) >= counter_get(&budget->due_at) &&
	    counter_get(&fs->tables.nodes.size) >= LEAST && !budget->checking &&
	    !atomic_exchange(&budget->checking, true))
		start_check(fs);
}

void budget_tick(struct fs *fs, uint64_t now)
{
	struct budget *budget = &fs->budget;
	uint64_t size;
	bool idle;

	if (atomic_exchange(&budget->checking, true))
		return;
	if (!counter_get(&budget->nodes))
		share_out(fs, beside_buffers(fs, fs->host.memory));
	size = used(fs);
	idle = counter_get(&fs->tables.nodes.grown) + size == budget->activity;
	if (size >= LEAST / 2 &&
	    now > budget->checked_at + (idle ? IDLE_CHECK_PERIOD : CHECK_PERIOD))
		start_check(fs);
	else
		budget->checking = false;
}
