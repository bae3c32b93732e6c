/* A worker turns its loop: FUSE requests come in at one descriptor, and replies at the others. */
#include "client/fuse/worker.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/fuse/seats.h"
#include "proto/base/cpus.h"

/*
 * Reads taken at once go to the server in one send; a long copy ends the batch early. So does a
 * lookup or an open, which would wait here while the next open fills the page cache.
 */
#define BATCH_REQUESTS 16
#define BATCH_TIME (20 * MICROSECOND)

struct worker_thread {
	struct threads *threads;
	struct fs_worker *worker;
	unsigned descriptor; /* its own, if there are enough */
	struct watch requests;
	struct fuse_in_header *request;
	pthread_mutex_t *oar;
	pthread_t thread;
};

/* One request wakes one worker: the first that sleeps. */
static int watch_requests(struct worker_thread *thread, bool wanted)
{
	return loop_watch(&thread->worker->loop, &thread->requests,
			  wanted ? EPOLLIN | EPOLLEXCLUSIVE : 0);
}

static void take_requests(struct watch *watch, uint32_t events)
{
	struct worker_thread *thread = container_of(watch, struct worker_thread, requests);
	const struct fuse_in_header *request = thread->request;
	struct threads *threads = thread->threads;
	uint64_t until = 0;

	for (unsigned i = 0; i < BATCH_REQUESTS; i++) {
		struct caller caller;
		int error = journal_read(threads->journal, thread - threads->all, watch->fd,
					 thread->descriptor, thread->request, &caller);

		if (error == -EAGAIN || error == -EINTR || error == -ENOENT)
			return;
		if (error) {
			watch_requests(thread, false); /* unmounted */
			loop_stop(threads->main_loop);
			return;
		}
		until = until ?: caller.arrived_at + BATCH_TIME;
		channel_dispatch(thread->worker, request, &caller);
		if (request->opcode == FUSE_LOOKUP || request->opcode == FUSE_OPEN ||
		    clock_now() > until)
			return;
	}
}

static void *run(void *argument)
{
	struct worker_thread *thread = argument;

	pthread_mutex_lock(&thread->threads->gate);
	pthread_mutex_unlock(&thread->threads->gate);
	seat_take(thread->oar);
	loop_run(&thread->worker->loop);
	seat_leave(thread->oar);
	return NULL;
}

static void replay(struct threads *threads)
{
	struct fuse_in_header *request = threads->all->request;
	struct caller caller = {};

	for (unsigned i = 0; journal_replay(threads->journal, request, &caller);) {
		channel_dispatch(threads->all[i].worker, request, &caller);
		i = i + 1 < threads->count ? i + 1 : 0;
	}
	/* With nothing to answer, it has nothing to prove. */
	if (!threads->journal->inherited &&
	    !poll(&(struct pollfd){ threads->all->requests.fd, POLLIN }, 1, 0))
		threads->journal->file->proven = true;
}

int threads_start(struct threads *threads, struct fs *fs, struct device *device,
		  pthread_mutex_t *oars, struct failure *failure)
{
	const cpu_set_t *cpus = &fs->options->cpus;
	int error = 0;

	threads->journal = &device->journal;
	threads->all = calloc(fs->worker_count, sizeof(*threads->all));
	if (!threads->all)
		return fail(failure, -ENOMEM, "out of memory");
	for (; threads->count < fs->worker_count; threads->count++) {
		unsigned descriptor = threads->count % device->channel.descriptors;

		threads->all[threads->count] = (struct worker_thread){
			.threads = threads,
			.worker = &fs->workers[threads->count],
			.descriptor = descriptor,
			.requests = { device->fds[descriptor], .ready = take_requests },
			.request = journal_buffer(),
			.oar = &oars[threads->count],
		};
		if (!threads->all[threads->count].request)
			return fail(failure, -ENOMEM, "out of memory");
	}
	pthread_mutex_init(&threads->gate, NULL);
	pthread_mutex_lock(&threads->gate);
	for (unsigned i = 0; i < threads->count && !error; i++) {
		struct worker_thread *thread = &threads->all[i];
		char name[16];

		snprintf(name, sizeof(name), "worker-%u", i % THREADS_MAX);
		error = watch_requests(thread, true);
		error = error
				?: thread_start(&thread->thread, name,
						CPU_COUNT(cpus) ? cpus_pick(cpus, i) : CPU_ANY, run,
						thread);
		/* This only gains speed, so it may fail. */
		if (!error && CPU_COUNT(&fs->sizing.cpus))
			pthread_setaffinity_np(thread->thread, sizeof(cpu_set_t), &fs->sizing.cpus);
	}
	if (error)
		return fail(failure, error, "cannot start a worker: %s", strerror(-error));
	replay(threads);
	pthread_mutex_unlock(&threads->gate);
	return 0;
}

void threads_stop(struct threads *threads)
{
	for (unsigned i = 0; i < threads->count; i++)
		loop_stop(&threads->all[i].worker->loop);
	for (unsigned i = 0; i < threads->count; i++) {
		pthread_join(threads->all[i].thread, NULL);
		watch_requests(&threads->all[i], false);
		free(threads->all[i].request);
	}
	free(threads->all);
}
