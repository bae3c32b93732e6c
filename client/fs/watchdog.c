/*
 * The watchdog. It does not go by FUSE's INTERRUPT: that comes also for signals that the reader
 * handles, and not at all for direct reads. It looks at the reader's signals in /proc.
 */
#include "client/fs/watchdog.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/base/log.h"
#include "proto/base/sysfs.h"

#define SUSPICIOUS_WAIT (200 * MILLISECOND)
#define FALLBACK_WAIT (500 * MILLISECOND)
#define RETRY_WINDOW (100 * MILLISECOND)
#define KERNEL_THREAD_PARENT 2

#define SIGNAL_BIT(number) (1ULL << ((number)-1))
#define HARMLESS_BY_DEFAULT                                                                      \
	(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | \
	 SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

enum fate {
	FATE_ALIVE,
	FATE_DYING,
	FATE_GONE
};

struct suspect {
	pid_t caller;
	enum fate fate;
};

void watchdog_init(struct watchdog *watchdog, uint64_t timeout)
{
	*watchdog = (struct watchdog){ .lock = PTHREAD_MUTEX_INITIALIZER, .timeout = timeout };
	list_init(&watchdog->waiting);
}

void pending_begin(struct watchdog *watchdog, struct pending *pending, fuse_req_t request,
		   uint64_t now)
{
	pid_t caller = fuse_req_ctx(request)->pid;
	typeof(watchdog->timed_out[0]) *last =
		&watchdog->timed_out[caller % ARRAY_SIZE(watchdog->timed_out)];

	pending->request = request;
	pending->caller = caller;
	pending->since = now;
	pending->deadline =
		clock_deadline(now, pending->fall_back ? FALLBACK_WAIT : watchdog->timeout);

	pthread_mutex_lock(&watchdog->lock);
	/* The kernel's own second try must not double the time that its caller waits. */
	if (last->caller == caller && last->subject == pending->subject &&
	    now < last->at + RETRY_WINDOW) {
		pending->deadline = MIN(pending->deadline, now + SUSPICIOUS_WAIT);
		pending->kernel_retries = false;
	}
	list_append(&watchdog->waiting, &pending->entry);
	pthread_mutex_unlock(&watchdog->lock);
}

fuse_req_t pending_end(struct watchdog *watchdog, struct pending *pending)
{
	fuse_req_t request;

	pthread_mutex_lock(&watchdog->lock);
	request = pending->request;
	list_remove(&pending->entry);
	pthread_mutex_unlock(&watchdog->lock);
	return request;
}

static uint64_t field(const char *status, const char *name, int base)
{
	const char *line = strstr(status, name);

	return line ? strtoull(line + strlen(name), NULL, base) : 0;
}

bool status_shows_death(const char *status)
{
	uint64_t waiting = field(status, "\nSigPnd:", 16) | field(status, "\nShdPnd:", 16);
	uint64_t survived = field(status, "\nSigBlk:", 16) | field(status, "\nSigIgn:", 16) |
			    field(status, "\nSigCgt:", 16) | HARMLESS_BY_DEFAULT;

	/*
	 * Without memory, it is exiting and waits for its asynchronous reads; or is a kernel
	 * thread.
	 */
	if (!strstr(status, "\nVmSize:"))
		return field(status, "\nPPid:", 10) != KERNEL_THREAD_PARENT;
	/* A debugger may swallow any signal but one. */
	return waiting & (field(status, "\nTracerPid:", 10) ? SIGNAL_BIT(SIGKILL) : ~survived);
}

static enum fate fate_of(pid_t caller)
{
	static char status[64 * KIB]; /* the groups come before the signals, and may be many */

	if (!sysfs_text(status, sizeof(status), "/proc/%d/status", caller))
		return kill(caller, 0) && errno == ESRCH ? FATE_GONE : FATE_ALIVE;
	return status_shows_death(status) ? FATE_DYING : FATE_ALIVE;
}

static int compare_suspects(const void *one, const void *other)
{
	return ((const struct suspect *)one)->caller - ((const struct suspect *)other)->caller;
}

/* /proc is read without the lock, which workers need for every read that misses. */
static size_t find_suspects(struct watchdog *watchdog, uint64_t now, struct suspect **result)
{
	struct suspect *suspects = NULL;
	size_t count = 0, found = 0;

	pthread_mutex_lock(&watchdog->lock);
	list_for_each(pending, &watchdog->waiting, struct pending, entry)
		count += pending->since + SUSPICIOUS_WAIT <= now && pending->caller;
	if (count)
		suspects = calloc(count, sizeof(*suspects));
	list_for_each(pending, &watchdog->waiting, struct pending, entry) {
		if (suspects && pending->since + SUSPICIOUS_WAIT <= now && pending->caller)
			suspects[found++].caller = pending->caller;
	}
	pthread_mutex_unlock(&watchdog->lock);

	if (found)
		qsort(suspects, found, sizeof(*suspects), compare_suspects);
	for (size_t i = 0; i < found; i++)
		suspects[i].fate = i && suspects[i - 1].caller == suspects[i].caller
					   ? suspects[i - 1].fate
					   : fate_of(suspects[i].caller);
	*result = suspects;
	return found;
}

static bool caller_gave_up(const struct pending *pending, const struct suspect *suspects,
			   size_t count)
{
	struct suspect wanted = { pending->caller };
	const struct suspect *suspect =
		count ? bsearch(&wanted, suspects, count, sizeof(wanted), compare_suspects) : NULL;

	/* A caller outside our PID namespace cannot be looked at, so any signal has to count. */
	if (!pending->caller)
		return fuse_req_interrupted(pending->request);
	/* A thread that has ended may have left an asynchronous read for the others to reap. */
	return suspect && (suspect->fate == FATE_DYING ||
			   (suspect->fate == FATE_GONE && pending->kernel_retries));
}

static void give_up(struct pending *pending, int error)
{
	if (pending->fall_back && error == EIO)
		pending->fall_back(pending->request);
	else
		fuse_reply_err(pending->request, error);
	pending->request = NULL;
	pending->abandoned = true;
	list_remove(&pending->entry);
}

static void time_out(struct watchdog *watchdog, struct pending *pending)
{
	size_t index = pending->caller % ARRAY_SIZE(watchdog->timed_out);

	counter_add(&watchdog->timeouts, !pending->fall_back);
	if (!pending->fall_back)
		log_unless_repeated("requests fail with EIO: the server has not answered them "
				    "within timeout=%g",
				    (double)watchdog->timeout / SECOND);
	if (pending->kernel_retries) {
		watchdog->timed_out[index].caller = pending->caller;
		watchdog->timed_out[index].subject = pending->subject;
		watchdog->timed_out[index].at = clock_now();
	}
	give_up(pending, EIO);
}

void watchdog_check(struct watchdog *watchdog, uint64_t now)
{
	struct suspect *suspects;
	size_t count = find_suspects(watchdog, now, &suspects);

	pthread_mutex_lock(&watchdog->lock);
	list_for_each_safe(pending, &watchdog->waiting, struct pending, entry) {
		if (pending->deadline <= now)
			time_out(watchdog, pending);
		else if (pending->since + SUSPICIOUS_WAIT <= now &&
			 caller_gave_up(pending, suspects, count))
			give_up(pending, EINTR);
	}
	pthread_mutex_unlock(&watchdog->lock);
	free(suspects);
}

void watchdog_fail_all(struct watchdog *watchdog)
{
	pthread_mutex_lock(&watchdog->lock);
	list_for_each_safe(pending, &watchdog->waiting, struct pending, entry)
		give_up(pending, ENOTCONN);
	pthread_mutex_unlock(&watchdog->lock);
}
