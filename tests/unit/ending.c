/* When a short reply to the page cache is safe. */
#include "client/fs/ending.h"

#include "proto/base/clock.h"
#include "tests/unit/unit.h"

#define THEN (10 * SECOND)
#define SOON (THEN + MILLISECOND)
#define LATER (THEN + 2 * SECOND)

TEST(a_size_on_its_way_to_one_thread_bars_the_others)
{
	struct ending ending = {};

	assert_true(ending_was_taken(&ending, 1, THEN));
	ending_told(&ending, 500, 1, THEN);
	assert_true(ending_was_taken(&ending, 1, SOON));
	assert_false(ending_was_taken(&ending, 1, THEN - 1));
	assert_false(ending_was_taken(&ending, 2, SOON));
	assert_true(ending_was_taken(&ending, 2, LATER));
}

TEST(sizes_for_two_threads_or_an_unknown_one_bar_all)
{
	struct ending two = {}, unknown = {};

	ending_told(&two, 500, 1, THEN);
	ending_told(&two, 500, 2, THEN);
	ending_told(&unknown, 500, 0, THEN);
	for (pid_t thread = 0; thread <= 2; thread++) {
		assert_false(ending_was_taken(&two, thread, SOON));
		assert_false(ending_was_taken(&unknown, thread, SOON));
	}
}

TEST(a_smaller_size_neither_lifts_the_bar_nor_prolongs_it)
{
	struct ending ending = {};

	ending_told(&ending, 500, 1, THEN);
	ending_told(&ending, 100, 2, THEN + SECOND / 2);
	assert_false(ending_was_taken(&ending, 1, THEN + SECOND - 1));
	assert_true(ending_was_taken(&ending, 2, THEN + SECOND));
}

TEST(a_forced_size_bars_only_the_reads_before_it)
{
	struct ending ending = {};

	ending_told(&ending, 500, 0, THEN);
	ending_forced(&ending, 300, SOON);
	assert_false(ending_was_taken(&ending, 1, THEN));
	assert_true(ending_was_taken(&ending, 1, SOON));
}
