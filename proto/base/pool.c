/* One queue of work, and the threads that run it. */
#include "proto/base/pool.h"

#include <errno.h>
#include <stdlib.h>

#include "proto/base/cpus.h"
#include "proto/base/share.h"

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct list waiting;
	unsigned waiting_count;
	struct shares running;
	pthread_t *threads;
	unsigned thread_count;
	cpu_set_t cpus;
	bool stopping;
} pool = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static void dequeue(struct work *work)
{
	list_remove(&work->entry);
	pool.waiting_count--;
}

static struct work *next_work(void)
{
	list_for_each(work, &pool.waiting, struct work, entry) {
		if (shares_allow(&pool.running, work->lane, 1)) {
			dequeue(work);
			shares_take(&pool.running, work->lane, 1, 0);
			return work;
		}
	}
	return NULL;
}

static void *run_queue(void *unused)
{
	/* A worker started this thread, which must not share that worker's one core. */
	sched_setaffinity(0, sizeof(pool.cpus), &pool.cpus);

	pthread_mutex_lock(&pool.lock);
	while (!pool.stopping) {
		struct work *work = next_work();
		uint64_t lane;

		if (!work) {
			pthread_cond_wait(&pool.changed, &pool.lock);
			continue;
		}
		pthread_mutex_unlock(&pool.lock);
		lane = work->lane;
		work->run(work);
		loop_post(work->home, &work->finished);
		pthread_mutex_lock(&pool.lock);
		shares_give_back(&pool.running, lane, 1, 0);
	}
	pthread_mutex_unlock(&pool.lock);
	return NULL;
}

static int add_thread(void)
{
	int error =
		thread_start(&pool.threads[pool.thread_count], "pool", CPU_ANY, run_queue, NULL);

	pool.thread_count += !error;
	return error;
}

void pool_submit(struct work *work)
{
	pthread_mutex_lock(&pool.lock);
	list_append(&pool.waiting, &work->entry);
	pool.waiting_count++;
	if (pool.thread_count < MIN(pool.running.held + pool.waiting_count, pool.running.capacity))
		add_thread();
	pthread_mutex_unlock(&pool.lock);
	pthread_cond_signal(&pool.changed);
}

bool pool_cancel(struct work *work)
{
	bool waiting;

	pthread_mutex_lock(&pool.lock);
	waiting = list_linked(&work->entry);
	if (waiting)
		dequeue(work);
	pthread_mutex_unlock(&pool.lock);
	return waiting;
}

int pool_init(unsigned thread_limit)
{
	list_init(&pool.waiting);
	sched_getaffinity(0, sizeof(pool.cpus), &pool.cpus);
	pool.threads = calloc(thread_limit, sizeof(*pool.threads));
	if (!pool.threads)
		return -ENOMEM;
	return shares_init(&pool.running, thread_limit) ?: add_thread();
}

void pool_destroy(void)
{
	pthread_mutex_lock(&pool.lock);
	pool.stopping = true;
	pthread_cond_broadcast(&pool.changed);
	pthread_mutex_unlock(&pool.lock);
	for (unsigned i = 0; i < pool.thread_count; i++)
		pthread_join(pool.threads[i], NULL);
	shares_destroy(&pool.running);
	free(pool.threads);
}
