/* A pool without threads: a work item waits a while, runs, and after another while is finished. */
#include "proto/base/pool.h"

#include <stdlib.h>

#include "tests/simulation/world.h"
#include "tests/support/chance.h"

struct trip {
	struct list entry;
	struct timer timer;
	struct work *work;
	bool has_run;
};

static struct list trips = { &trips, &trips };

static void end(struct trip *trip)
{
	task_cancel(&trip->timer.task);
	list_remove(&trip->entry);
	free(trip);
}

static void wait_a_while(struct trip *trip)
{
	loop_set_timer(trip->work->home, &trip->timer,
		       clock_now() + chance_scale(weather.pool_delay));
}

static void go_on(struct task *task)
{
	struct trip *trip = container_of(task, struct trip, timer.task);

	if (trip->has_run) {
		loop_post(trip->work->home, &trip->work->finished);
		end(trip);
		return;
	}
	trip->work->run(trip->work);
	trip->has_run = true;
	wait_a_while(trip);
}

void pool_submit(struct work *work)
{
	struct trip *trip = calloc(1, sizeof(*trip));

	trip->work = work;
	task_init(&trip->timer.task, go_on);
	list_append(&trips, &trip->entry);
	wait_a_while(trip);
}

bool pool_cancel(struct work *work)
{
	list_for_each(trip, &trips, struct trip, entry) {
		if (trip->work == work && !trip->has_run) {
			end(trip);
			return true;
		}
	}
	return false;
}

int pool_init(unsigned thread_limit)
{
	return 0;
}

void pool_destroy(void)
{
	assert(list_empty(&trips));
}
