/* The stand-in thread. It looks in now and then while its user is busy, and never while idle. */
#include "client/core/library_keeper.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/cpus.h"

/* Each look costs a wake-up. The socket's buffer and the NIC bridge a pause of this length. */
#define GRACE (2 * MILLISECOND)

/* Until the bell rings, @fd is readable or it is @due. */
static void doze(struct keeper *keeper, int fd, uint64_t due)
{
	struct pollfd fds[] = { { keeper->bell, POLLIN }, { fd, POLLIN } };
	uint64_t left = due - MIN(due, clock_now());
	struct timespec limit = { (time_t)(left / SECOND), (long)(left % SECOND) };
	eventfd_t rings;

	if (ppoll(fds, ARRAY_SIZE(fds), due == NEVER ? NULL : &limit, NULL) > 0 && fds[0].revents)
		eventfd_read(keeper->bell, &rings);
}

static void stand_in(struct keeper *keeper)
{
	uint64_t due;

	pthread_mutex_lock(&keeper->lock);
	loop_turn(&keeper->loop, 0);
	due = loop_settle(&keeper->loop);
	pthread_mutex_unlock(&keeper->lock);
	if (due)
		doze(keeper, keeper->loop.epoll_fd, due);
}

static void *keep(void *argument)
{
	struct keeper *keeper = argument;
	unsigned seen = 0;

	while (!keeper->stopping) {
		unsigned crossings = keeper->crossings;

		if (crossings != seen && !keeper->prompt) {
			seen = crossings;
			doze(keeper, -1, clock_now() + GRACE);
			continue;
		}
		/* A user who leaves from now on rings, and one who has just left shows below. */
		keeper->wants_bell = true;
		if (crossings != keeper->crossings)
			continue;
		if (crossings % 2)
			doze(keeper, -1, NEVER);
		else
			stand_in(keeper);
	}
	return NULL;
}

void keeper_enter(struct keeper *keeper)
{
	keeper->crossings++;
	pthread_mutex_lock(&keeper->lock);
	/* Frequent visits keep the thread away, also if none of them needs a turn. */
	if (clock_now() - keeper->loop.now > GRACE)
		loop_turn(&keeper->loop, 0);
}

void keeper_leave(struct keeper *keeper)
{
	pthread_mutex_unlock(&keeper->lock);
	keeper->crossings++;
	if (atomic_exchange(&keeper->wants_bell, false))
		eventfd_write(keeper->bell, 1);
}

int keeper_start(struct keeper *keeper, uint64_t spin_limit)
{
	int error;

	*keeper = (struct keeper){ .lock = PTHREAD_MUTEX_INITIALIZER };
	error = loop_init(&keeper->loop, spin_limit);
	if (error)
		return error;
	keeper->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	error = keeper->bell < 0
			? -errno
			: thread_start(&keeper->thread, "penstock-keeper", CPU_ANY, keep, keeper);
	if (error) {
		close(keeper->bell);
		loop_destroy(&keeper->loop);
	}
	return error;
}

void keeper_stop(struct keeper *keeper)
{
	keeper->stopping = true;
	eventfd_write(keeper->bell, 1);
	pthread_join(keeper->thread, NULL);
	close(keeper->bell);
	loop_destroy(&keeper->loop);
}
