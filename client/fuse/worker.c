/* A worker turns its loop: FUSE requests come in at one descriptor, and replies at the others. */
#include "client/fuse/worker.h"

#include <errno.h>
#include <linux/fuse.h>
#include <stdio.h>

#include "proto/base/cpus.h"

/*
 * Reads taken at once go to the server in one send; a long copy ends the batch early. So does a
 * lookup or an open, which would wait here while the next open fills the page cache.
 */
#define BATCH_REQUESTS 16
#define BATCH_TIME (20 * MICROSECOND)

#define SPARE_SHIFT (50 * MILLISECOND)

__thread struct worker *this_worker;

static void take_requests(struct watch *watch, uint32_t events)
{
	struct worker *worker = container_of(watch, struct worker, requests);
	struct mount *mount = worker->mount;
	uint64_t until = clock_now() + BATCH_TIME;

	for (unsigned i = 0; i < BATCH_REQUESTS; i++) {
		int size = fuse_session_receive_buf(mount->session, &worker->buffer);
		const struct fuse_in_header *header = worker->buffer.mem;

		if (size == -EAGAIN || size == -EINTR)
			return;
		if (size <= 0) { /* unmounted */
			loop_watch(&worker->loop, watch, 0);
			loop_stop(&mount->loop);
			return;
		}
		counter_add(&worker->counters.fuse_requests, 1);
		fuse_session_process_buf(mount->session, &worker->buffer);
		if (header->opcode == FUSE_LOOKUP || header->opcode == FUSE_OPEN ||
		    clock_now() > until)
			return;
	}
}

/* What the main thread has found to do, but only a worker can. */
static void tidy(struct task *task)
{
	struct worker *worker = container_of(task, struct worker, tidy);

	intents_expire(&worker->mount->intents, worker->loop.now);

	slots_lock(&worker->mount->slots);
	slots_unlock_and_grant(&worker->mount->slots, worker);
}

/* One request wakes one worker: the first that sleeps. */
static int watch_requests(struct worker *worker)
{
	return loop_watch(&worker->loop, &worker->requests, EPOLLIN | EPOLLEXCLUSIVE);
}

static void review_spare(struct task *task)
{
	struct spare *spare = &this_worker->mount->spare;
	struct loop *loop = &this_worker->loop;

	if (atomic_exchange(&spare->wanted, false)) {
		watch_requests(this_worker);
		loop_set_timer(loop, &spare->review, loop->now + SPARE_SHIFT);
	} else {
		loop_watch(loop, &this_worker->requests, 0);
		spare->on_duty = false;
	}
}

void workers_call_spare(struct mount *mount)
{
	struct spare *spare = &mount->spare;

	if (!spare->worker || (spare->wanted && spare->on_duty))
		return;
	spare->wanted = true;
	if (!atomic_exchange(&spare->on_duty, true))
		loop_post(&spare->worker->loop, &spare->call);
}

static void *run(void *argument)
{
	this_worker = argument;
	loop_run(&this_worker->loop);
	return NULL;
}

int workers_create(struct mount *mount, unsigned count, bool last_is_spare, struct failure *failure)
{
	int error = 0;

	mount->workers = calloc(count, sizeof(*mount->workers));
	if (!mount->workers)
		return fail(failure, -ENOMEM, "out of memory");
	while (mount->worker_count < count && !error) {
		struct worker *worker = &mount->workers[mount->worker_count];

		error = loop_init(&worker->loop, options_spin(mount->options));
		if (error)
			return fail(failure, error, "cannot make a worker: %s", strerror(-error));
		mount->worker_count++;
		worker->mount = mount;
		task_init(&worker->tidy, tidy);
		/* The slots keep the depth, across all workers. */
		error = queue_create(&worker->queue, mount->client, &worker->loop,
				     mount->slots.count, failure);
		error = error ?: queue_connect(worker->queue, failure);
	}
	if (last_is_spare)
		mount->spare.worker = &mount->workers[count - 1];
	task_init(&mount->spare.call, review_spare);
	task_init(&mount->spare.review.task, review_spare);
	return error;
}

int workers_start(struct mount *mount, struct failure *failure)
{
	const cpu_set_t *cpus = &mount->options->cpus;

	for (unsigned i = 0; i < mount->worker_count; i++) {
		struct worker *worker = &mount->workers[i];
		char name[16];
		int error;

		snprintf(name, sizeof(name), "worker-%u", i % THREADS_MAX);
		worker->requests = (struct watch){ .fd = fuse_session_fd(mount->session),
						   .ready = take_requests };
		error = worker == mount->spare.worker ? 0 : watch_requests(worker);
		error = error
				?: thread_start(&worker->thread, name,
						CPU_COUNT(cpus) ? cpus_pick(cpus, i) : CPU_ANY, run,
						worker);
		if (error)
			return fail(failure, error, "cannot start a worker: %s", strerror(-error));
		worker->started = true;
	}
	return 0;
}

void workers_stop(struct mount *mount)
{
	for (unsigned i = 0; i < mount->worker_count; i++)
		loop_stop(&mount->workers[i].loop);
	for (unsigned i = 0; i < mount->worker_count; i++) {
		if (mount->workers[i].started)
			pthread_join(mount->workers[i].thread, NULL);
		loop_watch(&mount->workers[i].loop, &mount->workers[i].requests, 0);
	}
}

void workers_destroy(struct mount *mount)
{
	for (unsigned i = 0; i < mount->worker_count; i++) {
		struct worker *worker = &mount->workers[i];

		this_worker = worker;
		intents_expire(&mount->intents, NEVER);
		tidy(&worker->tidy); /* ends the claims, which are all abandoned by now */
		queue_destroy(worker->queue);
		loop_destroy(&worker->loop);
		usage_destroy(&worker->usage);
		free(worker->buffer.mem);
	}
	free(mount->workers);
}
