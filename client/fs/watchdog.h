/*
 * FUSE requests that wait for the server. The watchdog answers those that have waited too long or
 * whose caller is being killed, since the kernel would keep such a caller in state D. It takes only
 * the request: the work goes on, and its buffers stay lent. Any thread may call.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdatomic.h>

#include "proto/base/counter.h"
#include "proto/base/list.h"

struct pending {
	/* The caller may set these first. */
	bool kernel_retries;                   /* the kernel asks again by itself if this fails */
	uint64_t subject;                      /* the same in that second request */
	void (*fall_back)(fuse_req_t request); /* a second-best answer, given after a short wait */

	atomic_bool abandoned;
	struct list entry;
	fuse_req_t request;
	pid_t caller;
	uint64_t since, deadline;
};

struct watchdog {
	pthread_mutex_t lock;
	struct list waiting; /* oldest first */
	uint64_t timeout;
	counter timeouts;
	struct {
		pid_t caller;
		uint64_t subject, at;
	} timed_out[64];
};

void watchdog_init(struct watchdog *watchdog, uint64_t timeout);
/* One thread calls this a few times a second. */
void watchdog_check(struct watchdog *watchdog, uint64_t now);
void watchdog_fail_all(struct watchdog *watchdog);

void pending_begin(struct watchdog *watchdog, struct pending *pending, fuse_req_t request,
		   uint64_t now);
/* The request, to answer; or NULL, and then its inode and its handle may be gone too. */
fuse_req_t pending_end(struct watchdog *watchdog, struct pending *pending);

/*
 * Whether the text of /proc/PID/status shows a thread that is dying or has a fatal signal waiting.
 */
bool status_shows_death(const char *status);
