/* The clock, and the turning of all loops in the place of their threads. */
#include "tests/simulation/world.h"

#include <stdlib.h>

#include "proto/base/log.h"
#include "tests/support/replace.h"

#define LOOPS_MAX 16
#define START_OF_TIME (1000 * SECOND)
#define STEPS_PER_INSTANT_MAX 100000

ORIGINAL(loop_init);
ORIGINAL(loop_destroy);
ORIGINAL(epoll_wait);

struct weather weather;

static uint64_t now = START_OF_TIME;
static struct loop *loops[LOOPS_MAX];
static const struct loop *waiting; /* in the middle of a turn, further up the stack */

uint64_t clock_now(void)
{
	return now;
}

void world_begin(void)
{
	now = START_OF_TIME;
	weather = (struct weather){};
	if (getenv("PENSTOCK_LOG"))
		log_to_stderr("simulation");
}

static struct loop **place_of(const struct loop *loop)
{
	struct loop **place = loops;

	for (; *place != loop; place++)
		assert(place + 1 < loops + LOOPS_MAX);
	return place;
}

REPLACE(int, loop_init, struct loop *loop, uint64_t spin_limit)
{
	*place_of(NULL) = loop;
	return original_loop_init(loop, 0);
}

REPLACE(void, loop_destroy, struct loop *loop)
{
	original_loop_destroy(loop);
	*place_of(loop) = NULL;
}

static uint64_t work_due(const struct loop *loop)
{
	const struct timer *timer = list_first(&loop->timers, struct timer, task.entry);

	if (!list_empty(&loop->tasks) || !list_empty(&loop->mail))
		return now;
	return timer ? timer->due : NEVER;
}

void world_step(uint64_t deadline)
{
	static unsigned steps_this_instant;
	uint64_t next = deadline;

	for (unsigned i = 0; i < LOOPS_MAX; i++) {
		uint64_t due = loops[i] ? work_due(loops[i]) : NEVER;

		if (due <= now && loops[i] != waiting)
			loop_turn(loops[i], 0);
		next = MIN(next, due);
	}
	assert(next != NEVER && "everybody waits, and nothing will happen");
	steps_this_instant = next > now ? 0 : steps_this_instant + 1;
	assert(steps_this_instant < STEPS_PER_INSTANT_MAX && "a loop spins");
	now = MAX(now, next);
}

void world_run_for(uint64_t time)
{
	uint64_t deadline = now + time;

	do
		world_step(deadline);
	while (now < deadline);
}

/* While the test waits in a call such as queue_connect(), the rest of the world goes on. */
REPLACE(int, epoll_wait, int fd, struct epoll_event *events, int capacity, int milliseconds)
{
	if (milliseconds) {
		uint64_t deadline = milliseconds < 0 ? NEVER : now + milliseconds * MILLISECOND;

		assert(!waiting);
		waiting = container_of(events, struct loop, events);
		while (work_due(waiting) > now && now < deadline)
			world_step(deadline);
		waiting = NULL;
	}
	return original_epoll_wait(fd, events, capacity, 0);
}
