/*
 * The watchdog. It does not go by FUSE's INTERRUPT: that comes also for signals that the reader
 * handles, and not at all for direct reads. It looks at the reader's signals in /proc.
 */
#include "client/fs/watchdog.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/log.h"
#include "proto/base/sysfs.h"

#define SUSPICIOUS_WAIT (200 * MILLISECOND)
#define LONG_WAIT SECOND
#define RETRY_WINDOW (100 * MILLISECOND)
#define KERNEL_THREAD_PARENT 2
#define USER_LIMIT "/sys/module/fuse/parameters/max_user_bgreq"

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

int watchdog_init(struct watchdog *watchdog, struct channel *channel, unsigned list_count,
		  uint64_t timeout)
{
	struct waiting_list *lists = calloc(list_count, sizeof(*lists));

	*watchdog = (struct watchdog){ channel, lists, lists ? list_count : 0, timeout };
	watchdog->user_limit = geteuid() ? sysfs_number(0, USER_LIMIT) : 0;
	for (unsigned i = 0; lists && i < list_count; i++) {
		lock_init(&lists[i].lock, LOCK_WATCHDOG);
		list_init(&lists[i].waiters);
	}
	return lists ? 0 : -ENOMEM;
}

void watchdog_destroy(struct watchdog *watchdog)
{
	free(watchdog->lists);
}

static uint64_t key_of(const struct waiter *waiter)
{
	return waiter->subject + waiter->caller.thread;
}

static void set_deadline(const struct watchdog *watchdog, struct waiter *waiter)
{
	uint64_t start = waiter->caller.arrived_at, key = key_of(waiter);
	size_t place = key % ARRAY_SIZE(watchdog->timed_out);

	waiter->deadline = clock_deadline(start, watchdog->timeout);
	/* The kernel's own second try must not double the time that its caller waits. */
	if (waiter->subject && watchdog->timed_out[place].key == key &&
	    start < watchdog->timed_out[place].at + RETRY_WINDOW) {
		waiter->deadline = MIN(waiter->deadline, start + SUSPICIOUS_WAIT);
		waiter->subject = 0;
	}
}

void waiter_begin(struct watchdog *watchdog, struct waiting_list *list, struct waiter *waiter)
{
	if (!waiter->deadline)
		set_deadline(watchdog, waiter);
	waiter->list = list;
	lock_take(&list->lock);
	list_append(&list->waiters, &waiter->entry);
	list->used = true;
	lock_drop(&list->lock);
	if (watchdog->resting && atomic_exchange(&watchdog->resting, false))
		watchdog->rouse(watchdog);
}

bool waiter_end(struct waiter *waiter)
{
	lock_take(&waiter->list->lock);
	list_remove(&waiter->entry);
	lock_drop(&waiter->list->lock);
	return !waiter->abandoned;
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

/* NULL if there is no such thread, or none that we may see. */
static const char *status_of(pid_t thread)
{
	static char status[64 * KIB]; /* the groups come before the signals, and may be many */

	return sysfs_text(status, sizeof(status), "/proc/%d/status", thread) ? status : NULL;
}

static bool process_is_dying(pid_t process)
{
	const struct dirent *entry;
	bool dying = true;
	char path[32];
	DIR *threads;

	snprintf(path, sizeof(path), "/proc/%d/task", process);
	threads = opendir(path);
	if (!threads)
		return false;
	while (dying && (entry = readdir(threads))) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
		const char *status = thread ? status_of(thread) : NULL;

		dying = !status || status_shows_death(status);
	}
	closedir(threads);
	return dying;
}

static struct membership *membership_of(struct watchdog *watchdog, pid_t thread)
{
	return &watchdog->memberships[thread % ARRAY_SIZE(watchdog->memberships)];
}

/* The last thread of a process waits in exit_aio() for the reads of all that went before it. */
static enum fate fate_of(struct watchdog *watchdog, pid_t caller)
{
	struct membership *known = membership_of(watchdog, caller);
	const char *status = status_of(caller);

	if (status) {
		*known = (struct membership){ caller, (pid_t)field(status, "\nTgid:", 10) };
		if (!status_shows_death(status))
			return FATE_ALIVE;
		if (strstr(status, "\nVmSize:"))
			return FATE_DYING;
	} else if (!kill(caller, 0) || errno != ESRCH) {
		return FATE_ALIVE;
	}
	return known->thread == caller && process_is_dying(known->process) ? FATE_DYING : FATE_GONE;
}

static int compare_suspects(const void *one, const void *other)
{
	return ((const struct suspect *)one)->caller - ((const struct suspect *)other)->caller;
}

static bool is_suspect(const struct waiter *waiter, uint64_t now)
{
	return waiter->caller.arrived_at + SUSPICIOUS_WAIT <= now;
}

/* Once a thread has ended, it is too late to find its process. */
static bool needs_a_look(struct watchdog *watchdog, const struct waiter *waiter, uint64_t now)
{
	pid_t thread = waiter->caller.thread;

	return thread && (is_suspect(waiter, now) ||
			  (!waiter->subject && membership_of(watchdog, thread)->thread != thread));
}

/* /proc is read without the lock, which a worker needs for every read that misses. */
static size_t find_suspects(struct watchdog *watchdog, struct waiting_list *list, uint64_t now,
			    struct suspect **result)
{
	struct suspect *suspects;
	size_t count = 0, found = 0;

	lock_take(&list->lock);
	list_for_each(waiter, &list->waiters, struct waiter, entry)
		count += needs_a_look(watchdog, waiter, now);
	suspects = count ? calloc(count, sizeof(*suspects)) : NULL;
	list_for_each(waiter, &list->waiters, struct waiter, entry) {
		if (suspects && needs_a_look(watchdog, waiter, now))
			suspects[found++].caller = waiter->caller.thread;
	}
	lock_drop(&list->lock);

	if (found)
		qsort(suspects, found, sizeof(*suspects), compare_suspects);
	for (size_t i = 0; i < found; i++)
		suspects[i].fate = i && suspects[i - 1].caller == suspects[i].caller
					   ? suspects[i - 1].fate
					   : fate_of(watchdog, suspects[i].caller);
	*result = suspects;
	return found;
}

static bool caller_gave_up(const struct waiter *waiter, const struct suspect *suspects,
			   size_t count)
{
	struct suspect wanted = { waiter->caller.thread };
	const struct suspect *suspect =
		count ? bsearch(&wanted, suspects, count, sizeof(wanted), compare_suspects) : NULL;

	/* A caller outside our PID namespace cannot be looked at, so any signal has to count. */
	if (!waiter->caller.thread)
		return waiter->interrupted;
	/* A thread that has ended may have left an asynchronous read for the others to reap. */
	return suspect &&
	       (suspect->fate == FATE_DYING || (suspect->fate == FATE_GONE && waiter->subject));
}

static void abandon(struct watchdog *watchdog, struct waiter *waiter)
{
	assert(lock_held(&waiter->list->lock));
	waiter->abandoned = true;
	watchdog->abandoned_count++;
	list_remove(&waiter->entry);
}

static void give_up(struct watchdog *watchdog, struct waiter *waiter, int error)
{
	reply_error(watchdog->channel, &waiter->caller, error);
	abandon(watchdog, waiter);
}

static bool falls_back(struct waiter *waiter, uint64_t now)
{
	return waiter->fall_back &&
	       now >= MIN(waiter->deadline, waiter->caller.arrived_at + FALLBACK_WAIT) &&
	       waiter->fall_back(waiter);
}

static void time_out(struct watchdog *watchdog, struct waiter *waiter)
{
	size_t place = key_of(waiter) % ARRAY_SIZE(watchdog->timed_out);

	counter_add(&watchdog->timeouts, 1);
	log_unless_repeated("requests fail with EIO: the server has not answered them "
			    "within timeout=%g",
			    (double)watchdog->timeout / SECOND);
	if (waiter->subject) {
		watchdog->timed_out[place].key = key_of(waiter);
		watchdog->timed_out[place].at = clock_now();
	}
	give_up(watchdog, waiter, -EIO);
}

/* The kernel says nothing of a kill; tests/system/test_hidden_callers.py has the proof. */
static void warn_of_hidden_callers(struct watchdog *watchdog, const struct waiter *waiter,
				   uint64_t now)
{
	if (watchdog->warned || waiter->caller.thread ||
	    now < waiter->caller.arrived_at + LONG_WAIT)
		return;
	watchdog->warned = true;
	log_line("a caller outside our PID namespace is waiting: a kill may not end it, and a "
		 "signal "
		 "may fail its call; run the mount in the host's (hostPID, --pid=host)");
}

void watchdog_check(struct watchdog *watchdog, uint64_t now)
{
	size_t stuck = 0;

	for (unsigned i = 0; i < watchdog->list_count; i++) {
		struct waiting_list *list = &watchdog->lists[i];
		struct suspect *suspects;
		size_t count = find_suspects(watchdog, list, now, &suspects);

		lock_take(&list->lock);
		list_for_each_safe(waiter, &list->waiters, struct waiter, entry) {
			stuck += now >= waiter->caller.arrived_at + LONG_WAIT;
			warn_of_hidden_callers(watchdog, waiter, now);
			if (falls_back(waiter, now))
				abandon(watchdog, waiter);
			else if (waiter->deadline <= now)
				time_out(watchdog, waiter);
			else if (is_suspect(waiter, now) && caller_gave_up(waiter, suspects, count))
				give_up(watchdog, waiter, -EINTR);
		}
		lock_drop(&list->lock);
		free(suspects);
	}
	if (watchdog->user_limit && stuck >= watchdog->user_limit)
		log_unless_repeated("all %zu reads that a user's mount may have are waiting, which "
				    "holds up other exports too; raise " USER_LIMIT
				    " and mount again",
				    watchdog->user_limit);
}

bool watchdog_rest(struct watchdog *watchdog)
{
	bool needed = false;

	watchdog->resting = true;
	for (unsigned i = 0; i < watchdog->list_count; i++) {
		struct waiting_list *list = &watchdog->lists[i];

		lock_take(&list->lock);
		needed |= list->used || !list_empty(&list->waiters);
		list->used = false;
		lock_drop(&list->lock);
	}
	return !needed || !atomic_exchange(&watchdog->resting, false);
}

void watchdog_fail_all(struct watchdog *watchdog)
{
	for (unsigned i = 0; i < watchdog->list_count; i++) {
		lock_take(&watchdog->lists[i].lock);
		list_for_each_safe(waiter, &watchdog->lists[i].waiters, struct waiter, entry)
			give_up(watchdog, waiter, -ENOTCONN);
		lock_drop(&watchdog->lists[i].lock);
	}
}

bool watchdog_interrupt(struct watchdog *watchdog, uint64_t unique)
{
	bool found = false;

	for (unsigned i = 0; i < watchdog->list_count && !found; i++) {
		lock_take(&watchdog->lists[i].lock);
		list_for_each(waiter, &watchdog->lists[i].waiters, struct waiter, entry) {
			if (waiter->caller.unique == unique)
				found = waiter->interrupted = true;
		}
		lock_drop(&watchdog->lists[i].lock);
	}
	return found;
}
