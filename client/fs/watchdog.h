/*
 * Requests of the kernel that wait. The watchdog answers those that have waited too long or whose
 * caller is being killed, since the kernel would keep such a caller in state D. It takes only the
 * request: the work goes on, and its buffers stay lent. Any thread may call.
 */
#pragma once

#include "client/cache/lock.h"
#include "client/fs/reply.h"
#include "proto/base/clock.h"
#include "proto/base/counter.h"
#include "proto/base/list.h"

#define FALLBACK_WAIT (500 * MILLISECOND)

struct waiter {
	struct caller caller;
	uint64_t subject; /* if the kernel asks again by itself when this fails: the same in both */
	/* Gives a second-best answer after FALLBACK_WAIT, or returns false. */
	bool (*fall_back)(struct waiter *waiter);

	atomic_bool abandoned;
	bool interrupted;
	struct waiting_list *list;
	struct list entry;
	uint64_t deadline;
};

/* Each worker has its own, so that they share no lock. */
struct waiting_list {
	struct lock lock;
	struct list waiters;
	bool used; /* since the last attempt to rest */
};

struct watchdog {
	struct channel *channel;
	struct waiting_list *lists;
	unsigned list_count;
	uint64_t timeout;
	size_t user_limit; /* of the kernel, on the reads that a user's mount may have waiting; or 0
			    */
	counter timeouts;
	bool warned; /* of callers that it cannot see */
	_Atomic uint64_t abandoned_count;
	atomic_bool resting;
	void (*rouse)(struct watchdog *watchdog); /* ends a rest; from any thread */
	struct {
		counter key, at;
	} timed_out[64];
	struct membership {
		pid_t thread, process;
	} memberships[4096]; /* of callers; the checking thread's */
};

int watchdog_init(struct watchdog *watchdog, struct channel *channel, unsigned list_count,
		  uint64_t timeout);
void watchdog_destroy(struct watchdog *watchdog);
/* One thread calls this a few times a second. */
void watchdog_check(struct watchdog *watchdog, uint64_t now);
/* After a check. If true, none is needed until rouse() is called. */
bool watchdog_rest(struct watchdog *watchdog);
void watchdog_fail_all(struct watchdog *watchdog);
/* The caller behind @unique has got a signal. False if that request is not waiting just now. */
bool watchdog_interrupt(struct watchdog *watchdog, uint64_t unique);

/* A request may wait several times, and has one deadline for all of them. */
void waiter_begin(struct watchdog *watchdog, struct waiting_list *list, struct waiter *waiter);
/* False if the watchdog has answered; then the request's node and handle may be gone too. */
bool waiter_end(struct waiter *waiter);

/* Whether the text of /proc/PID/status shows a thread that is dying or has a fatal signal waiting.
 */
bool status_shows_death(const char *status);
