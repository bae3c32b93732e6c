/*
 * The event loop of both ends: descriptors, timers, deferred tasks and pollers over epoll.
 *
 * One thread at a time uses a loop; only loop_post() and loop_stop() may come from others. The
 * caller owns every watch, timer, task and poller, and may remove any of them from any callback.
 */
#pragma once

#include <pthread.h>
#include <sys/epoll.h>

#include "proto/base/clock.h"
#include "proto/base/counter.h"
#include "proto/base/list.h"

struct watch {
	int fd;
	uint32_t events; /* 0 while not watched */
	void (*ready)(struct watch *watch, uint32_t events);
};

/* Runs once, after the events of this turn: the place to batch what they caused. */
struct task {
	struct list entry;
	void (*run)(struct task *task);
};

/* A task that runs in the first turn that starts after its time. */
struct timer {
	struct task task;
	uint64_t due;
};

/* A queue in memory that is cheaper to look at than to be woken for, while the loop is awake. */
struct poller {
	struct list entry;
	bool (*poll)(struct poller *poller); /* true if it found work */
	/* The loop is about to sleep and has dropped the poller: ask for a wake-up. */
	void (*arm)(struct poller *poller);
};

struct loop {
	uint64_t now; /* when this turn woke */
	counter spins, sleeps;
	/* No spinning while there are any: the kernel may need the core to finish them. */
	unsigned drive_reads;

	int epoll_fd;
	struct epoll_event events[64];
	int event_count;
	struct list tasks, timers, pollers;

	uint64_t spin_limit, worked_at, long_yield_at, spin_barred_until;
	unsigned spin_credit;

	struct watch mailbox;
	pthread_mutex_t mail_lock;
	struct list mail;
	atomic_bool stopping;
};

/* After work the loop spins for up to @spin_limit before it sleeps, as long as that pays. */
int loop_init(struct loop *loop, uint64_t spin_limit);
/* Runs the tasks that are left, since some of them free memory. */
void loop_destroy(struct loop *loop);

/* Handles what is ready, waiting for it until @deadline at most. 0 does not wait. */
void loop_turn(struct loop *loop, uint64_t deadline);
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);
/* For @duration, waking up sooner would gain nothing: do not spin. */
void loop_relax(struct loop *loop, uint64_t duration);

/*
 * For callers that sleep elsewhere: does what must precede a sleep. The next turn is due when
 * epoll_fd is readable, or at the returned time.
 */
uint64_t loop_settle(struct loop *loop);

/* Starts, changes or, with 0, ends a watch. */
int loop_watch(struct loop *loop, struct watch *watch, uint32_t events);

void task_init(struct task *task, void (*run)(struct task *task));
void loop_defer(struct loop *loop, struct task *task);
void loop_post(struct loop *loop, struct task *task);
void loop_set_timer(struct loop *loop, struct timer *timer, uint64_t due);
/* Takes back a deferred task or a timer's task, if it is pending. */
void task_cancel(struct task *task);

void loop_add_poller(struct loop *loop, struct poller *poller);
