/* For LD_PRELOAD: the monotonic clock is a minute ahead once the file $LEAP_WHEN exists. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now)
{
	const char *sign = getenv("LEAP_WHEN");
	int result = (int)syscall(SYS_clock_gettime, clock, now);

	if (!result && clock == CLOCK_MONOTONIC && sign && !access(sign, F_OK))
		now->tv_sec += 60;
	return result;
}
