/* The pace, against a path of a given rate and delay. */
#include "client/cache/pace.h"

#include "proto/base/clock.h"
#include "tests/unit/unit.h"

/* A reader that keeps the limit in flight. Returns the limit after so many round trips. */
static uint64_t settle(struct pace *pace, uint64_t bytes_per_second, uint64_t delay, unsigned trips)
{
	uint64_t window = MIB;

	while (trips--) {
		pace_note(pace, window, MAX(delay, window * SECOND / bytes_per_second));
		window = MIN(pace_limit(pace, 1), MIN(2 * window, GIB));
	}
	return window;
}

TEST(a_short_path_gets_the_minimum)
{
	assert_int_equal(settle(&(struct pace){}, 5 * GIB, 400 * MICROSECOND, 50), 8 * MIB);
}

PROPERTY(a_long_path_is_filled_soon_and_not_flooded, 200)
{
	uint64_t rate = chance_between(3, 20) * GIB, delay = chance_between(3, 20) * MILLISECOND;
	uint64_t holds = rate / KIB * delay / SECOND * KIB;

	assert_in_range(settle(&(struct pace){}, rate, delay, 10), holds, 3 * holds);
	assert_in_range(settle(&(struct pace){}, rate, delay, 1000), holds, 3 * holds);
}

TEST(the_limit_falls_when_others_take_the_rate)
{
	struct pace pace = {};
	uint64_t alone = settle(&pace, 16 * GIB, 5 * MILLISECOND, 20);

	assert_in_range(settle(&pace, 4 * GIB, 5 * MILLISECOND, 20), alone / 5, alone / 3);
}

TEST(a_slow_stream_has_no_limit_until_it_has_long_been_fast)
{
	struct pace pace = {};

	assert_true(settle(&pace, 500 * MIB, MILLISECOND, 10) >= GIB);
	assert_int_equal(settle(&pace, 5 * GIB, 400 * MICROSECOND, 1000), 8 * MIB);
}

TEST(one_lucky_block_does_not_starve_a_long_path)
{
	struct pace pace = {};

	pace_note(&pace, MIB, 50 * MICROSECOND);
	assert_true(settle(&pace, 10 * GIB, 20 * MILLISECOND, 20) >= 40 * MIB);
}

TEST(streams_share_the_minimum_but_each_can_overlap_two_blocks)
{
	assert_int_equal(pace_limit(&(struct pace){}, 2), 4 * MIB);
	assert_int_equal(pace_limit(&(struct pace){}, 64), 2 * MIB);
}
