/* The guesses about threads. */
#include "client/fs/habits.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include "proto/base/clock.h"
#include "tests/unit/unit.h"

#define NODE 7
#define LOOKUP ((struct call *)&habits)

static struct habits habits;

static void begin(void)
{
	habits = (struct habits){};
	habits_init(&habits, true);
}

TEST(a_kept_lookup_serves_one_open_of_its_node_by_its_thread)
{
	const pid_t rival = 1 + ARRAY_SIZE(habits.threads);

	begin();
	assert_null(habits_looked_up(&habits, 1, NODE, LOOKUP, SECOND));
	assert_null(habits_opens(&habits, 2, NODE, SECOND));
	assert_ptr_equal(habits_opens(&habits, 1, NODE, SECOND), LOOKUP);
	assert_null(habits_opens(&habits, 1, NODE, SECOND));

	habits_looked_up(&habits, 1, NODE, LOOKUP, SECOND);
	assert_null(habits_opens(&habits, rival, NODE, SECOND));
	assert_null(habits_opens(&habits, 1, NODE, SECOND));
	assert_ptr_equal(habits_looked_up(&habits, 1, NODE, NULL, SECOND), LOOKUP);
}

TEST(one_whose_open_does_not_come_is_given_back)
{
	begin();
	habits_looked_up(&habits, 1, NODE, LOOKUP, SECOND);
	assert_null(habits_expire(&habits, SECOND));
	assert_null(habits_opens(&habits, 1, NODE, 2 * SECOND));
	assert_ptr_equal(habits_expire(&habits, 2 * SECOND), LOOKUP);
	assert_null(habits_expire(&habits, 2 * SECOND));
}

TEST(opens_are_expected_only_of_a_thread_that_is_seen_to_make_them)
{
	begin();
	for (pid_t thread = 0; thread < 2; thread++) {
		assert_false(habits_expect_open(&habits, thread, SECOND));
		habits_looked_up(&habits, thread, NODE, NULL, SECOND);
		habits_opens(&habits, thread, NODE, SECOND);
		assert_int_equal(habits_expect_open(&habits, thread, SECOND), thread);
	}
}

static bool opens(long call, int flags)
{
	char text[128];

	snprintf(text, sizeof(text), "%ld 0xffffff9c 0x7f00 %#x 0x0 0x0 0x0 0x7ffd 0x7f01\n", call,
		 flags);
	return syscall_opens_to_read(text);
}

TEST(only_a_plain_open_for_reading_counts)
{
	assert_true(opens(SYS_openat, O_RDONLY | O_CLOEXEC));
	assert_false(opens(SYS_openat, O_PATH));
	assert_false(opens(SYS_openat, O_RDWR));
	assert_false(opens(SYS_statx, O_RDONLY));
	assert_false(syscall_opens_to_read("running\n"));
}
