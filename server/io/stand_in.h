/*
 * A second thread that runs a worker's loop while the worker's own is held up in the kernel.
 *
 * Some calls are too frequent for the pool and nearly always return at once, but no flag forbids
 * them to wait for a drive. A worker makes those between stand_in_enter() and stand_in_leave().
 * If it is there when the loop is overdue, the stand-in takes the loop. One thread at a time has
 * the loop, and with it all that belongs to the worker.
 */
#pragma once

#include <semaphore.h>
#include <setjmp.h>

#include "proto/base/loop.h"

enum worker_place {
	WORKER_ON_LOOP,
	WORKER_IN_CALL,
	WORKER_RELIEVED
};

struct stand_in {
	bool on_duty; /* it has the loop, and must make no such call itself */

	/* The worker sets these before its first call. */
	_Atomic pid_t worker_id; /* of its thread */
	jmp_buf relieved;        /* where it goes on finding that it has lost the loop */

	/* The stand-in's own. */
	struct loop *loop;
	void (*took_over)(struct stand_in *stand_in);
	_Atomic enum worker_place state;
	int alarm_fd;
	pthread_t thread;
	bool started;
	atomic_bool stopping;
	struct task recall;
	bool recalled;
	sem_t handed_back;
};

/* For the main thread. @took_over runs on the stand-in's, each time before its first turn. */
int stand_in_start(struct stand_in *stand_in, struct loop *loop, int cpu,
		   void (*took_over)(struct stand_in *stand_in));
void stand_in_stop(struct stand_in *stand_in);

/* The loop is overdue unless it calls this again within @duration, which may be NEVER. */
void stand_in_expect(struct stand_in *stand_in, uint64_t duration);

/*
 * Only from a deferred task or a timer, whose rest can be left undone: there the loop keeps
 * nothing on the stack. Until stand_in_leave(), touch nothing that the loop may touch.
 */
static inline void stand_in_enter(struct stand_in *stand_in)
{
	atomic_store_explicit(&stand_in->state, WORKER_IN_CALL, memory_order_release);
}

/* If the loop was taken, this posts @rest, unless that is NULL, and jumps to `relieved`. */
void stand_in_leave(struct stand_in *stand_in, struct task *rest);

/* For a worker that was relieved: returns when it has the loop again. */
void stand_in_recall(struct stand_in *stand_in);
