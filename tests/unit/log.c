/* Lines that must not be repeated, from threads that meet the same trouble at once. */
#include "proto/base/log.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/unit.h"

#define ROUNDS 20000
#define LINE_LENGTH (sizeof("test: 00000\n") - 1)

static void *complain(void *arrivals)
{
	for (unsigned round = 1; round <= ROUNDS; round++) {
		/* A barrier that sleeps would let the threads go too far apart. */
		atomic_fetch_add((atomic_uint *)arrivals, 1);
		for (unsigned spins = 1; *(atomic_uint *)arrivals < 2 * round; spins++) {
			if (spins % 1024 == 0)
				sched_yield();
		}
		log_unless_repeated("%05u", round);
	}
	return NULL;
}

TEST(two_threads_that_say_the_same_at_once_are_heard_once)
{
	int saved = dup(STDERR_FILENO), heard = memfd_create("heard", 0);
	atomic_uint arrivals = 0;
	pthread_t other;

	log_to_stderr("test");
	dup2(heard, STDERR_FILENO);
	assert_int_equal(pthread_create(&other, NULL, complain, &arrivals), 0);
	complain(&arrivals);
	pthread_join(other, NULL);
	dup2(saved, STDERR_FILENO);
	assert_int_equal(lseek(heard, 0, SEEK_CUR), ROUNDS * LINE_LENGTH);
	close(heard);
	close(saved);
}
