/* One queue of errands, and the threads that run them. */
#include "server/pool.h"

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

static void dequeue(struct errand *errand)
{
	list_remove(&errand->link);
	pool.waiting_count--;
}

static struct errand *next_errand(void)
{
	list_for_each(errand, &pool.waiting, struct errand, link) {
		if (shares_allow(&pool.running, errand->lane, 1)) {
			dequeue(errand);
			shares_take(&pool.running, errand->lane, 1, 0);
			return errand;
		}
	}
	return NULL;
}

static void *run_errands(void *unused)
{
	/* A worker started this thread, which must not share that worker's one core. */
	sched_setaffinity(0, sizeof(pool.cpus), &pool.cpus);

	pthread_mutex_lock(&pool.lock);
	while (!pool.stopping) {
		struct errand *errand = next_errand();
		uint64_t lane;

		if (!errand) {
			pthread_cond_wait(&pool.changed, &pool.lock);
			continue;
		}
		pthread_mutex_unlock(&pool.lock);
		lane = errand->lane;
		errand->run(errand);
		loop_post(errand->home, &errand->finished);
		pthread_mutex_lock(&pool.lock);
		shares_give_back(&pool.running, lane, 1, 0);
	}
	pthread_mutex_unlock(&pool.lock);
	return NULL;
}

static int add_thread(void)
{
	int error =
		thread_start(&pool.threads[pool.thread_count], "pool", CPU_ANY, run_errands, NULL);

	pool.thread_count += !error;
	return error;
}

void pool_submit(struct errand *errand)
{
	pthread_mutex_lock(&pool.lock);
	list_append(&pool.waiting, &errand->link);
	pool.waiting_count++;
	if (pool.thread_count < MIN(pool.running.held + pool.waiting_count, pool.running.capacity))
		add_thread();
	pthread_mutex_unlock(&pool.lock);
	pthread_cond_signal(&pool.changed);
}

bool pool_cancel(struct errand *errand)
{
	bool waiting;

	pthread_mutex_lock(&pool.lock);
	waiting = list_linked(&errand->link);
	if (waiting)
		dequeue(errand);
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
