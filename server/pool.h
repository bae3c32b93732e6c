/*
 * Threads for work that may block, so that workers never do. They start as they are needed, and
 * no lane gets them all. Any thread may call.
 */
#pragma once

#include "proto/base/loop.h"

struct errand {
	uint64_t lane;
	void (*run)(struct errand *errand); /* on a thread of the pool */
	struct loop *home;
	struct task finished; /* then this, on the home loop */
	struct list link;
};

static inline void errand_init(struct errand *errand, uint64_t lane,
			       void (*run)(struct errand *errand), struct loop *home,
			       void (*finished)(struct task *task))
{
	*errand = (struct errand){ .lane = lane, .run = run, .home = home };
	task_init(&errand->finished, finished);
}

int pool_init(unsigned thread_limit);
/* No errand may be left. */
void pool_destroy(void);

void pool_submit(struct errand *errand);
/* False if it is too late: the errand will finish as usual. */
bool pool_cancel(struct errand *errand);
