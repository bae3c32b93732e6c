/*
 * Threads for work that may block, so that workers never do. They start as they are needed, and
 * no lane gets them all. Any thread may call.
 */
#pragma once

#include "proto/base/loop.h"

struct work {
	uint64_t lane;
	void (*run)(struct work *work); /* on a thread of the pool */
	struct loop *home;
	struct task finished; /* then this, on the home loop */
	struct list entry;
};

static inline void work_init(struct work *work, uint64_t lane, void (*run)(struct work *work),
			     struct loop *home, void (*finished)(struct task *task))
{
	*work = (struct work){ .lane = lane, .run = run, .home = home };
	task_init(&work->finished, finished);
}

int pool_init(unsigned thread_limit);
/* No work may be left. */
void pool_destroy(void);

void pool_submit(struct work *work);
/* False if it is too late: the work will finish as usual. */
bool pool_cancel(struct work *work);
