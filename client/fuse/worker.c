/* A worker turns its loop: FUSE requests come in at one descriptor, and replies at the others. */
#include "client/fuse/worker.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/base/cpus.h"

/*
 * Reads taken at once go to the server in one send; a long copy ends the batch early. So does a
 * lookup or an open, which would wait here while the next open fills the page cache.
 */
#define BATCH_REQUESTS 16
#define BATCH_TIME (20 * MICROSECOND)

#define SPARE_SHIFT (50 * MILLISECOND)
#define DEFAULT_THREADS_MAX 8

struct worker_thread {
	struct threads *threads;
	struct fs_worker *worker;
	struct watch requests;
	struct fuse_in_header *request;
	pthread_t thread;
	bool started;
};

unsigned threads_choose(const struct options *options, bool *last_is_spare)
{
	unsigned cores = cpus_usable();

	*last_is_spare = false;
	if (options->threads != SETTING_UNSET)
		return options->threads;
	if (CPU_COUNT(&options->cpus))
		return MIN(CPU_COUNT(&options->cpus), THREADS_MAX);
	*last_is_spare = cores / 2 == 1;
	return MIN(MAX(cores / 2, 1), DEFAULT_THREADS_MAX) + *last_is_spare;
}

/* One request wakes one worker: the first that sleeps. */
static int watch_requests(struct worker_thread *thread, bool wanted)
{
	return loop_watch(&thread->worker->loop, &thread->requests,
			  wanted ? EPOLLIN | EPOLLEXCLUSIVE : 0);
}

static void review_spare(struct threads *threads)
{
	struct loop *loop = &threads->spare->worker->loop;
	bool wanted = atomic_exchange(&threads->spare_wanted, false);

	watch_requests(threads->spare, wanted);
	if (wanted)
		loop_set_timer(loop, &threads->spare_review, loop->now + SPARE_SHIFT);
	else
		threads->spare_on_duty = false;
}

static void spare_called(struct task *task)
{
	review_spare(container_of(task, struct threads, spare_call));
}

static void shift_ended(struct task *task)
{
	review_spare(container_of(task, struct threads, spare_review.task));
}

static void call_spare(struct threads *threads)
{
	if (!threads->spare || (threads->spare_wanted && threads->spare_on_duty))
		return;
	threads->spare_wanted = true;
	if (!atomic_exchange(&threads->spare_on_duty, true))
		loop_post(&threads->spare->worker->loop, &threads->spare_call);
}

static void take_requests(struct watch *watch, uint32_t events)
{
	struct worker_thread *thread = container_of(watch, struct worker_thread, requests);
	const struct fuse_in_header *request = thread->request;
	const struct fuse_read_in *in = (const void *)(request + 1);
	uint64_t until = 0;

	for (unsigned i = 0; i < BATCH_REQUESTS; i++) {
		uint64_t now;

		if (read(watch->fd, thread->request, REQUEST_BUFFER_SIZE) < 0) {
			if (errno == EAGAIN || errno == EINTR || errno == ENOENT)
				return;
			watch_requests(thread, false); /* unmounted */
			loop_stop(thread->threads->main_loop);
			return;
		}
		now = clock_now();
		until = until ?: now + BATCH_TIME;
		if (request->opcode == FUSE_READ && in->size >= BULK_READ)
			call_spare(thread->threads);
		channel_dispatch(thread->worker, request, now);
		if (request->opcode == FUSE_LOOKUP || request->opcode == FUSE_OPEN ||
		    clock_now() > until)
			return;
	}
}

static void *run(void *loop)
{
	loop_run(loop);
	return NULL;
}

int threads_start(struct threads *threads, struct fs *fs, int fd, bool last_is_spare,
		  struct failure *failure)
{
	const cpu_set_t *cpus = &fs->options->cpus;
	int error = 0;

	threads->all = calloc(fs->worker_count, sizeof(*threads->all));
	if (!threads->all)
		return fail(failure, -ENOMEM, "out of memory");
	threads->spare = last_is_spare ? &threads->all[fs->worker_count - 1] : NULL;
	task_init(&threads->spare_call, spare_called);
	task_init(&threads->spare_review.task, shift_ended);
	for (; threads->count < fs->worker_count; threads->count++)
		threads->all[threads->count] =
			(struct worker_thread){ threads,
						&fs->workers[threads->count],
						{ fd, .ready = take_requests },
						malloc(REQUEST_BUFFER_SIZE) };
	for (unsigned i = 0; i < threads->count && !error; i++) {
		struct worker_thread *thread = &threads->all[i];
		char name[16];

		snprintf(name, sizeof(name), "worker-%u", i % THREADS_MAX);
		error = thread->request ? watch_requests(thread, thread != threads->spare)
					: -ENOMEM;
		error = error
				?: thread_start(&thread->thread, name,
						CPU_COUNT(cpus) ? cpus_pick(cpus, i) : CPU_ANY, run,
						&thread->worker->loop);
		thread->started = !error;
	}
	return error ? fail(failure, error, "cannot start a worker: %s", strerror(-error)) : 0;
}

void threads_stop(struct threads *threads)
{
	for (unsigned i = 0; i < threads->count; i++)
		loop_stop(&threads->all[i].worker->loop);
	for (unsigned i = 0; i < threads->count; i++) {
		if (threads->all[i].started)
			pthread_join(threads->all[i].thread, NULL);
	}
	threads->spare_wanted = false;
	for (unsigned i = 0; i < threads->count; i++)
		watch_requests(&threads->all[i], false);
}

void threads_destroy(struct threads *threads)
{
	for (unsigned i = 0; i < threads->count; i++)
		free(threads->all[i].request);
	free(threads->all);
}
