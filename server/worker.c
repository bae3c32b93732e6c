/* The life of a worker: its memory, its thread, its periodic checks and its end. */
#include "server/worker.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/base/cpus.h"
#include "server/io/read.h"
#include "server/move.h"

#define TICK_PERIOD (250 * MILLISECOND)
#define TICK_OVERDUE (400 * MILLISECOND)
#define REGISTERED_FILE_LIFE (2 * SECOND)

struct arrival {
	struct task task;
	struct worker *worker;
	struct link *link;
	struct seat seat;
};

static void tick(struct task *task)
{
	struct worker *worker = container_of(task, struct worker, tick.task);
	uint64_t now = worker->loop.now;
	bool idle = list_empty(&worker->sessions);

	list_for_each_safe(session, &worker->sessions, struct session, entry)
		session_check(session);
	if (disk_expire(worker->disk, idle ? NEVER : now - MIN(now, REGISTERED_FILE_LIFE)))
		idle = false;
	jobs_wake(worker);
	stand_in_expect(&worker->stand_in, idle ? NEVER : TICK_OVERDUE);
	if (!idle)
		loop_set_timer(&worker->loop, &worker->tick, now + TICK_PERIOD);
}

static void welcome(struct task *task)
{
	struct arrival *arrival = container_of(task, struct arrival, task);
	struct worker *worker = arrival->worker;

	if (arrival->seat.cpu != worker->seat.cpu)
		move_worker(worker, arrival->seat);
	session_open(worker, arrival->link);
	loop_defer(&worker->loop, &worker->tick.task);
	free(arrival);
}

void worker_adopt(struct worker *worker, struct link *link, struct seat seat)
{
	struct arrival *arrival = malloc(sizeof(*arrival));

	if (!arrival) {
		link_close(link);
		return;
	}
	task_init(&arrival->task, welcome);
	arrival->worker = worker;
	arrival->link = link;
	arrival->seat = seat;
	worker->connections++;
	worker->server->connections++;
	loop_post(&worker->loop, &arrival->task);
}

static void take_call(struct task *task)
{
	struct round_call *call = container_of(task, struct round_call, task);
	struct loop *home = &call->worker->server->loop;
	struct round *round = call->round;

	if (round->visit)
		round->visit(call->worker, round);
	if (!--round->left)
		loop_post(home, &round->finished);
}

void workers_go_round(struct server *server, struct round *round)
{
	round->left = server->worker_count;
	for (unsigned i = 0; i < server->worker_count; i++) {
		struct round_call *call = &round->calls[i];

		*call = (struct round_call){ .round = round, .worker = server->workers[i] };
		task_init(&call->task, take_call);
		loop_post(&call->worker->loop, &call->task);
	}
}

static void stop(struct task *task)
{
	struct worker *worker = container_of(task, struct worker, stop);

	worker->stopping = true;
	list_for_each_safe(session, &worker->sessions, struct session, entry)
		session_close(session, NULL);
}

static void took_over(struct stand_in *stand_in)
{
	struct worker *worker = container_of(stand_in, struct worker, stand_in);

	log_unless_repeated("a drive holds up a worker, so reads cost more until it answers; "
			    "see dmesg");
	disk_divert(worker->disk);
	jobs_wake(worker);
}

static void *run(void *argument)
{
	struct worker *worker = argument;

	disk_start(worker->disk);
	worker->stand_in.worker_id = gettid();
	if (setjmp(worker->stand_in.relieved)) {
		disk_drain(worker->disk);
		stand_in_recall(&worker->stand_in);
		disk_resume(worker->disk);
		jobs_recover_slots(worker);
		loop_defer(&worker->loop, &worker->tick.task);
	}
	/* A closed session stays listed until its last job is back from the drive or the pool. */
	while (!worker->stopping || !list_empty(&worker->sessions))
		loop_turn(&worker->loop, NEVER);
	return NULL;
}

static int create_slots(struct worker *worker, const struct worker_plan *plan,
			struct failure *failure)
{
	struct link_memory *memory = worker->server->memory;
	int error;

	if (scheduler_init(&worker->scheduler, plan->memory / SLOT_SIZE) ||
	    arena_create(&worker->arena, plan->memory, plan->seat.node))
		return fail(failure, -ENOSPC,
			    "cannot get %zu MiB of buffers; give a smaller --memory",
			    plan->memory / MIB);
	worker->region = link_memory_add(memory, worker->arena.base, worker->arena.size, failure);
	error = MIN(worker->region, 0);
	if (!error && blocks_init(&worker->blocks, &worker->arena, worker->region))
		error = fail(failure, -ENOSPC, "out of memory");
	return error
		       ?: disk_create(&worker->disk, &worker->loop, &worker->stand_in,
				      &worker->arena, plan->file_limit, failure);
}

int worker_create(struct worker **result, struct server *server, const struct worker_plan *plan,
		  struct failure *failure)
{
	struct worker *worker = calloc(1, sizeof(*worker));
	int error = worker ? loop_init(&worker->loop, cpus_default_spin()) : -ENOMEM;

	if (error) {
		free(worker);
		return fail(failure, error, "cannot make a worker: %s", strerror(-error));
	}
	worker->server = server;
	worker->index = plan->index;
	worker->seat = plan->seat;
	worker->file_limit = plan->file_limit;
	worker->catalog = catalog_hold(server->catalog);
	worker->region = -1;
	list_init(&worker->sessions);
	list_init(&worker->stranded);
	task_init(&worker->tick.task, tick);
	task_init(&worker->stop, stop);
	task_init(&worker->dispatch.task, jobs_dispatch);

	error = create_slots(worker, plan, failure);
	if (error)
		worker_destroy(worker);
	else
		*result = worker;
	return error;
}

int worker_start(struct worker *worker, struct failure *failure)
{
	char name[16];
	int error;

	snprintf(name, sizeof(name), "worker-%u", worker->index % WORKERS_MAX);
	error = stand_in_start(&worker->stand_in, &worker->loop, worker->seat.cpu, took_over);
	error = error ?: thread_start(&worker->thread, name, worker->seat.cpu, run, worker);
	worker->started = !error;
	return error ? fail(failure, error, "cannot start a worker: %s", strerror(-error)) : 0;
}

void worker_stop(struct worker *worker)
{
	loop_post(&worker->loop, &worker->stop);
}

bool worker_join(struct worker *worker, uint64_t deadline)
{
	struct timespec limit;

	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += (time_t)howmany(deadline - MIN(deadline, clock_now()), SECOND);
	return !worker->started || !pthread_timedjoin_np(worker->thread, NULL, &limit);
}

void worker_destroy(struct worker *worker)
{
	stand_in_stop(&worker->stand_in);
	disk_destroy(worker->disk);
	loop_destroy(&worker->loop);
	blocks_destroy(&worker->blocks);
	if (worker->region >= 0)
		link_memory_remove(worker->server->memory, worker->region);
	arena_destroy(&worker->arena);
	zeros_destroy(worker);
	scheduler_destroy(&worker->scheduler);
	catalog_release(worker->catalog);
	meter_destroy(&worker->meter);
	free(worker);
}
