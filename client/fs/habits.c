/* A small table of threads. One that loses its place to another starts afresh. */
#include "client/fs/habits.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/base/clock.h"

/* From our reply to the kernel's OPEN; the server's time is no part of it. */
#define LOOKUP_LIFE (5 * MILLISECOND)
/* A wrong guess fetches a file for nothing, as it would each time for a program that stats first.
 */
#define DISTRUST 256
/* Some kernels wait a tick before they show a thread that has only just gone to sleep. */
#define SLOW_LOOK (2 * MILLISECOND)
#define BLIND_TIME (100 * SLOW_LOOK)

/* More than one, because a walker may go down into a subdirectory before it looks at the files. */
#define TESTS_TO_CONVINCE 3
#define WALK_PAUSE_MAX (2 * SECOND)

void habits_init(struct habits *habits, bool may_look)
{
	lock_init(&habits->lock, LOCK_HABITS);
	habits->blind_until = may_look ? 0 : NEVER;
}

static void keep_file(struct habit *habit, int fd)
{
	if (habit->syscall_fd)
		close(habit->syscall_fd - 1);
	habit->syscall_fd = fd + 1;
}

/* Returns with the lock held. */
static struct habit *lock_habit(struct habits *habits, pid_t thread)
{
	struct habit *habit = &habits->threads[thread % ARRAY_SIZE(habits->threads)];

	lock_take(&habits->lock);
	if (habit->thread != thread) {
		keep_file(habit, -1);
		*habit = (struct habit){ .thread = thread, .lookup = habit->lookup };
	}
	return habit;
}

bool habits_expect_open(struct habits *habits, pid_t thread, uint64_t now)
{
	struct habit *habit = lock_habit(habits, thread);
	bool expected = habit->opens_its_lookups && !habit->distrust;

	habit->distrust -= habit->distrust != 0;
	lock_drop(&habits->lock);
	return expected && thread && now >= habits->blind_until;
}

bool syscall_opens_to_read(const char *text)
{
	const unsigned long unusual = O_ACCMODE | O_CREAT | O_TRUNC | O_PATH | O_DIRECTORY |
				      O_DIRECT | O_NOATIME | O_NOFOLLOW;
	unsigned long words[4]; /* the call's number, and its first arguments */
	char *end;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++, text = end) {
		words[i] = strtoul(text, &end, 0);
		if (end == text)
			return false;
	}
	return words[0] == SYS_openat && !(words[3] & unusual);
}

/* Opening the file costs twice what reading it does, so it is kept. */
bool habits_confirm_open(struct habits *habits, pid_t thread)
{
	struct habit *habit = lock_habit(habits, thread);
	int fd = habit->syscall_fd - 1;
	uint64_t start = clock_now();
	char text[256] = "", path[32];
	bool opens;

	habit->syscall_fd = 0;
	lock_drop(&habits->lock);
	if (fd < 0) {
		snprintf(path, sizeof(path), "/proc/%d/syscall", thread);
		fd = open(path, O_RDONLY | O_CLOEXEC);
	}
	opens = pread(fd, text, sizeof(text) - 1, 0) > 0 && syscall_opens_to_read(text);
	if (clock_now() > start + SLOW_LOOK)
		habits->blind_until = start + BLIND_TIME;

	habit = lock_habit(habits, thread);
	keep_file(habit, fd);
	/* It may just not have had the processor to go to sleep with. */
	if (!opens && strcmp(text, "running\n") != 0)
		habit->distrust = DISTRUST;
	lock_drop(&habits->lock);
	return opens;
}

struct call *habits_looked_up(struct habits *habits, pid_t thread, uint64_t node,
			      struct call *lookup, uint64_t now)
{
	struct habit *habit = lock_habit(habits, thread);
	struct call *displaced = habit->lookup;

	habit->looked_up = node;
	habit->looked_up_at = now;
	habit->lookup = lookup;
	lock_drop(&habits->lock);
	return displaced;
}

static struct call *take_lookup(struct habits *habits, pid_t thread, uint64_t node, uint64_t now,
				bool opens)
{
	struct habit *habit = lock_habit(habits, thread);
	struct call *lookup = NULL;

	habit->opens_its_lookups |= opens && habit->looked_up == node;
	if (habit->looked_up == node && now < habit->looked_up_at + LOOKUP_LIFE) {
		lookup = habit->lookup;
		habit->lookup = NULL;
	}
	habit->looked_up = 0;
	lock_drop(&habits->lock);
	return lookup;
}

struct call *habits_opens(struct habits *habits, pid_t thread, uint64_t node, uint64_t now)
{
	return take_lookup(habits, thread, node, now, true);
}

struct call *habits_follows(struct habits *habits, pid_t thread, uint64_t node, uint64_t now)
{
	return take_lookup(habits, thread, node, now, false);
}

struct call *habits_expire(struct habits *habits, uint64_t now)
{
	struct call *lookup = NULL;

	lock_take(&habits->lock);
	for (size_t i = 0; i < ARRAY_SIZE(habits->threads) && !lookup; i++) {
		struct habit *habit = &habits->threads[i];

		keep_file(habit, -1); /* its thread may have ended */
		if (now >= habit->looked_up_at + LOOKUP_LIFE) {
			lookup = habit->lookup;
			habit->lookup = NULL;
		}
	}
	lock_drop(&habits->lock);
	return lookup;
}

enum listing_detail habits_lists(struct habits *habits, pid_t thread, uint64_t now)
{
	struct habit *habit = lock_habit(habits, thread);
	enum listing_detail detail = DETAIL_ALL;

	if (now > habit->listed_at + WALK_PAUSE_MAX)
		habit->tests = habit->wants_attributes = false;
	else if (thread && !habit->wants_attributes)
		detail = habit->tests < TESTS_TO_CONVINCE ? DETAIL_ALL_BUT_ONE : DETAIL_NAMES;
	habit->listed_at = now;
	lock_drop(&habits->lock);
	return detail;
}

void habits_withheld(struct habits *habits, pid_t thread, bool missed)
{
	struct habit *habit = lock_habit(habits, thread);

	habit->tests++;
	habit->wants_attributes |= missed;
	lock_drop(&habits->lock);
}
