/* Pinned pages cannot migrate, so a worker makes new buffers and then gives up the old. */
#include "server/move.h"

#include <errno.h>
#include <stdlib.h>

#include "proto/base/cpus.h"

/* One at a time, so that the server exceeds its memory by no more than one worker's part. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

/* Drops the blocks that are kept. False if other workers are sending from some. */
static bool free_all(struct blocks *blocks)
{
	struct block **taken = calloc(blocks->count, sizeof(struct block *));
	unsigned count = 0;

	while (taken && blocks_make_room(blocks))
		taken[count++] = block_take(blocks);
	for (unsigned i = count; i--;)
		block_release(taken[i]);
	free(taken);
	return count == blocks->count;
}

/* A file that has yet to be closed needs the old ring. */
static bool vacate(struct worker *worker)
{
	return !worker->stand_in.on_duty && list_empty(&worker->sessions) &&
	       !disk_expire(worker->disk, NEVER) && free_all(&worker->blocks);
}

static int replace_buffers(struct worker *worker, struct failure *failure)
{
	struct link_memory *memory = worker->server->memory;
	struct arena arena, old = worker->arena;
	struct disk *disk;
	int region, error;

	if (arena_create(&arena, old.size, worker->seat.node))
		return fail(failure, -ENOMEM, "out of memory");
	region = link_memory_add(memory, arena.base, arena.size, failure);
	error = region < 0 ? region
			   : disk_create(&disk, &worker->loop, &worker->stand_in, &arena,
					 worker->file_limit, failure);
	if (error) {
		if (region >= 0)
			link_memory_remove(memory, region);
		arena_destroy(&arena);
		return error;
	}
	disk_destroy(worker->disk);
	link_memory_remove(memory, worker->region);
	arena_destroy(&old);
	zeros_destroy(worker);

	worker->arena.base = arena.base; /* any thread may be reading the size */
	worker->region = region;
	worker->disk = disk;
	for (unsigned slot = 0; slot < worker->blocks.count; slot++) {
		worker->blocks.all[slot].bytes = arena.base + slot * SLOT_SIZE;
		worker->blocks.all[slot].region = region;
	}
	disk_start(disk);
	return 0;
}

void move_worker(struct worker *worker, struct seat seat)
{
	struct failure failure;
	int error;

	worker->seat = seat;
	thread_pin(worker->thread, seat.cpu);
	thread_pin(worker->stand_in.thread, seat.cpu);
	pthread_mutex_lock(&turn);
	error = vacate(worker) ? replace_buffers(worker, &failure)
			       : fail(&failure, -EBUSY, "they are in use");
	pthread_mutex_unlock(&turn);
	if (error)
		log_line("a worker moved to NUMA node %d without its buffers: %s; --listen or "
			 "--cpus "
			 "places it at the start",
			 seat.node, failure.text);
	worker->loop.now = clock_now();
}
