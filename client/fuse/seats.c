/* Whoever takes the helm holds the door meanwhile, so that a handover is not taken for a death. */
#include "client/fuse/seats.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

/* The keeper has the helm for a moment whenever it finds it empty. */
#define GLANCE_TIME (20 * MILLISECOND)
#define YIELD_TIME (500 * MILLISECOND)

enum locked_byte {
	BYTE_SERVED,
	BYTE_KEPT
};

void seats_init(struct estate *estate)
{
	pthread_mutexattr_t kind;

	pthread_mutexattr_init(&kind);
	pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&estate->door, &kind);
	pthread_mutex_init(&estate->helm, &kind);
	for (size_t i = 0; i < ARRAY_SIZE(estate->oars); i++)
		pthread_mutex_init(&estate->oars[i], &kind);
	pthread_mutexattr_destroy(&kind);
}

static bool is_taken(pthread_mutex_t *seat, int result)
{
	return !(result == EOWNERDEAD ? pthread_mutex_consistent(seat) : result);
}

void seat_take(pthread_mutex_t *seat)
{
	is_taken(seat, pthread_mutex_lock(seat));
}

static bool take_within(pthread_mutex_t *seat, uint64_t patience)
{
	struct timespec limit;

	clock_gettime(CLOCK_REALTIME, &limit);
	patience += limit.tv_nsec;
	limit.tv_sec += (time_t)(patience / SECOND);
	limit.tv_nsec = (long)(patience % SECOND);
	return is_taken(seat, pthread_mutex_timedlock(seat, &limit));
}

void seat_leave(pthread_mutex_t *seat)
{
	pthread_mutex_unlock(seat);
}

static int lock_byte(const struct holdings *holdings, int command, short type,
		     enum locked_byte byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	if (fcntl(holdings->fds[HOLDING_ESTATE], command, &lock))
		return -errno;
	return command == F_GETLK && lock.l_type != F_UNLCK ? -EAGAIN : 0;
}

/* Being asked lets it stop between two requests. Being killed costs only a few leaked names. */
static void displace_helmsman(struct estate *estate)
{
	kill(estate->serving, SIGUSR1);
	if (take_within(&estate->helm, YIELD_TIME))
		return;
	kill(estate->serving, SIGKILL);
	seat_take(&estate->helm);
}

bool seats_take_helm(const struct holdings *holdings, bool displace)
{
	struct estate *estate = holdings->estate;
	bool empty;

	seat_take(&estate->door);
	empty = take_within(&estate->helm, GLANCE_TIME);
	if (!empty && displace)
		displace_helmsman(estate);
	if (empty || displace)
		estate->serving = getpid();
	seat_leave(&estate->door);
	if (!empty && !displace)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(estate->oars); i++) {
		seat_take(&estate->oars[i]);
		seat_leave(&estate->oars[i]);
	}
	lock_byte(holdings, F_SETLK, F_RDLCK, BYTE_SERVED);
	return true;
}

void seats_await_empty_helm(struct estate *estate)
{
	for (bool empty = false; !empty;) {
		seat_take(&estate->helm);
		seat_leave(&estate->helm);
		seat_take(&estate->door);
		empty = is_taken(&estate->helm, pthread_mutex_trylock(&estate->helm));
		if (empty)
			seat_leave(&estate->helm);
		seat_leave(&estate->door);
	}
}

/* A record lock goes with the last thread of its process. */
bool seats_predecessor_lingers(const struct holdings *holdings)
{
	return lock_byte(holdings, F_GETLK, F_WRLCK, BYTE_SERVED);
}

bool seats_become_keeper(const struct holdings *holdings)
{
	return !lock_byte(holdings, F_SETLK, F_WRLCK, BYTE_KEPT);
}

void seats_resign_as_keeper(const struct holdings *holdings)
{
	lock_byte(holdings, F_SETLK, F_UNLCK, BYTE_KEPT);
}

bool seats_have_keeper(const struct holdings *holdings)
{
	return lock_byte(holdings, F_GETLK, F_RDLCK, BYTE_KEPT);
}

void seats_await_no_keeper(const struct holdings *holdings)
{
	while (lock_byte(holdings, F_SETLKW, F_RDLCK, BYTE_KEPT) == -EINTR)
		;
	lock_byte(holdings, F_SETLK, F_UNLCK, BYTE_KEPT);
}
