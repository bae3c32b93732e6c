/* The stand-in sleeps on an alarm that a healthy loop keeps putting off, so it costs nothing. */
#include "server/io/stand_in.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "proto/base/cpus.h"
#include "proto/base/sysfs.h"

/* A worker that was only stopped along with us gets this long to catch up. */
#define SECOND_LOOK (50 * MILLISECOND)

void stand_in_expect(struct stand_in *stand_in, uint64_t duration)
{
	struct itimerspec alarm = {};

	if (duration != NEVER)
		alarm.it_value =
			(struct timespec){ (time_t)(duration / SECOND), (long)(duration % SECOND) };
	if (stand_in->started)
		timerfd_settime(stand_in->alarm_fd, 0, &alarm, NULL);
}

void stand_in_leave(struct stand_in *stand_in, struct task *rest)
{
	if (atomic_exchange(&stand_in->state, WORKER_ON_LOOP) != WORKER_RELIEVED)
		return;
	if (rest)
		loop_post(stand_in->loop, rest);
	longjmp(stand_in->relieved, 1);
}

static void note_recall(struct task *task)
{
	container_of(task, struct stand_in, recall)->recalled = true;
}

void stand_in_recall(struct stand_in *stand_in)
{
	loop_post(stand_in->loop, &stand_in->recall);
	while (sem_wait(&stand_in->handed_back))
		;
}

static bool alarm_rings(const struct stand_in *stand_in, int timeout)
{
	return poll(&(struct pollfd){ .fd = stand_in->alarm_fd, .events = POLLIN }, 1, timeout) > 0;
}

/* Then it is short of processor time, and another thread would do no better. */
static bool worker_is_runnable(const struct stand_in *stand_in)
{
	char status[64];

	return sysfs_text(status, sizeof(status), "/proc/self/task/%d/stat", stand_in->worker_id) &&
	       strstr(status, ") R ");
}

static bool take_loop(struct stand_in *stand_in)
{
	enum worker_place expected = WORKER_IN_CALL;

	return atomic_compare_exchange_strong(&stand_in->state, &expected, WORKER_RELIEVED);
}

static void *stand_by(void *argument)
{
	struct stand_in *stand_in = argument;

	while (!stand_in->stopping) {
		if (!alarm_rings(stand_in, -1) || stand_in->stopping)
			continue;
		usleep(SECOND_LOOK / MICROSECOND);
		if (!alarm_rings(stand_in, 0) || worker_is_runnable(stand_in) ||
		    !take_loop(stand_in))
			continue;
		stand_in->on_duty = true;
		stand_in->took_over(stand_in);
		while (!stand_in->recalled)
			loop_turn(stand_in->loop, NEVER);
		stand_in->on_duty = stand_in->recalled = false;
		sem_post(&stand_in->handed_back);
	}
	return NULL;
}

int stand_in_start(struct stand_in *stand_in, struct loop *loop, int cpu,
		   void (*took_over)(struct stand_in *stand_in))
{
	int error;

	stand_in->loop = loop;
	stand_in->took_over = took_over;
	task_init(&stand_in->recall, note_recall);
	sem_init(&stand_in->handed_back, false, 0);
	stand_in->alarm_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	if (stand_in->alarm_fd < 0)
		return -errno;
	error = thread_start(&stand_in->thread, "stand-in", cpu, stand_by, stand_in);
	if (error)
		close(stand_in->alarm_fd);
	stand_in->started = !error;
	return error;
}

void stand_in_stop(struct stand_in *stand_in)
{
	if (!stand_in->started)
		return;
	stand_in->stopping = true;
	stand_in_expect(stand_in, 1);
	pthread_join(stand_in->thread, NULL);
	close(stand_in->alarm_fd);
	stand_in->started = false;
}
