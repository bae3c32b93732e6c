/* The stand-in thread. It looks in now and then while its user is busy, and never while idle. */
#include "client/lib/background.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/cpus.h"

/* Each look costs a wake-up. The socket's buffer and the NIC bridge a pause of this length. */
#define GRACE (2 * MILLISECOND)

/* Until the bell rings, @fd is readable or it is @due. */
static void doze(struct background *background, int fd, uint64_t due)
{
	struct pollfd fds[] = { { background->bell, POLLIN }, { fd, POLLIN } };
	uint64_t left = due - MIN(due, clock_now());
	struct timespec limit = { (time_t)(left / SECOND), (long)(left % SECOND) };
	eventfd_t rings;

	if (ppoll(fds, ARRAY_SIZE(fds), due == NEVER ? NULL : &limit, NULL) > 0 && fds[0].revents)
		eventfd_read(background->bell, &rings);
}

static void stand_in(struct background *background)
{
	uint64_t due;

	pthread_mutex_lock(&background->lock);
	loop_turn(&background->loop, 0);
	due = loop_settle(&background->loop);
	pthread_mutex_unlock(&background->lock);
	if (due)
		doze(background, background->loop.epoll_fd, due);
}

static void *keep(void *argument)
{
	struct background *background = argument;
	unsigned seen = 0;

	while (!background->stopping) {
		unsigned crossings = background->crossings;

		if (crossings != seen && !background->prompt) {
			seen = crossings;
			doze(background, -1, clock_now() + GRACE);
			continue;
		}
		/* A user who leaves from now on rings, and one who has just left shows below. */
		background->wants_bell = true;
		if (crossings != background->crossings)
			continue;
		if (crossings % 2)
			doze(background, -1, NEVER);
		else
			stand_in(background);
	}
	return NULL;
}

void background_enter(struct background *background)
{
	background->crossings++;
	pthread_mutex_lock(&background->lock);
	/* Frequent visits keep the thread away, also if none of them needs a turn. */
	if (clock_now() - background->loop.now > GRACE)
		loop_turn(&background->loop, 0);
}

void background_leave(struct background *background)
{
	pthread_mutex_unlock(&background->lock);
	background->crossings++;
	if (atomic_exchange(&background->wants_bell, false))
		eventfd_write(background->bell, 1);
}

int background_start(struct background *background, uint64_t spin_limit)
{
	int error;

	*background = (struct background){ .lock = PTHREAD_MUTEX_INITIALIZER };
	error = loop_init(&background->loop, spin_limit);
	if (error)
		return error;
	background->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	error = background->bell < 0 ? -errno
				     : thread_start(&background->thread, "penstock-background",
						    CPU_ANY, keep, background);
	if (error) {
		close(background->bell);
		loop_destroy(&background->loop);
	}
	return error;
}

void background_stop(struct background *background)
{
	background->stopping = true;
	eventfd_write(background->bell, 1);
	pthread_join(background->thread, NULL);
	close(background->bell);
	loop_destroy(&background->loop);
}
