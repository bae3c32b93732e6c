/* What bounds a window: a path of a given rate and delay, and small reads beside it. */
#include "client/cache/readahead.h"

#include "proto/base/clock.h"
#include "tests/unit/unit.h"

#define QUICKEST (100 * MICROSECOND)
#define LANE 7

static struct window_bounds bounds = { UINT64_MAX, true };
static bool drive_is_slowest; /* and not the link */

/* A reader that keeps the limit in flight. Returns the limit after so many round trips. */
static uint64_t settle(struct timing *timing, uint64_t bytes_per_second, uint64_t delay,
		       unsigned trips)
{
	uint64_t window = MIB;

	while (trips--) {
		uint64_t latency = MAX(delay, window * SECOND / bytes_per_second);

		readahead_note_block(
			timing, window,
			(struct latency){ latency, drive_is_slowest ? latency : delay },
			timing->landed_at + MIB * SECOND / bytes_per_second);
		window = MIN(readahead_limit(&bounds, timing, LANE, 1, false, 0),
			     MIN(2 * window, GIB));
	}
	return window;
}

TEST(a_short_path_gets_the_minimum)
{
	assert_int_equal(settle(&(struct timing){}, 5 * GIB, 400 * MICROSECOND, 50), 8 * MIB);
}

PROPERTY(a_long_path_is_filled_soon_and_not_flooded, 200)
{
	uint64_t rate = chance_between(3, 20) * GIB, delay = chance_between(3, 20) * MILLISECOND;
	uint64_t holds = rate / KIB * delay / SECOND * KIB;

	assert_in_range(settle(&(struct timing){}, rate, delay, 10), holds, 3 * holds);
	assert_in_range(settle(&(struct timing){}, rate, delay, 1000), holds, 3 * holds);
}

TEST(the_limit_falls_when_others_take_the_rate)
{
	struct timing timing = {};
	uint64_t alone = settle(&timing, 16 * GIB, 5 * MILLISECOND, 20);

	assert_in_range(settle(&timing, 4 * GIB, 5 * MILLISECOND, 20), alone / 5, alone / 3);
}

TEST(a_slow_link_is_not_flooded)
{
	assert_int_equal(settle(&(struct timing){}, 500 * MIB, MILLISECOND, 50), 8 * MIB);
}

TEST(a_pause_of_the_server_widens_the_window)
{
	struct timing timing = {};

	settle(&timing, GIB, MILLISECOND, 50);
	readahead_note_block(&timing, MIB, (struct latency){ 50 * MILLISECOND, MILLISECOND },
			     timing.landed_at + 50 * MILLISECOND);
	assert_int_equal(readahead_limit(&bounds, &timing, LANE, 1, false, 0), 100 * MIB);
}

TEST(a_slow_drive_sets_no_limit_until_it_has_long_been_fast)
{
	struct timing timing = {};

	drive_is_slowest = true;
	assert_true(settle(&timing, 500 * MIB, MILLISECOND, 10) >= GIB);
	assert_int_equal(settle(&timing, 5 * GIB, 400 * MICROSECOND, 1000), 8 * MIB);
}

TEST(one_lucky_block_does_not_starve_a_long_path)
{
	struct timing timing = {};

	readahead_note_block(&timing, MIB, (struct latency){ 50 * MICROSECOND, 50 * MICROSECOND },
			     0);
	assert_true(settle(&timing, 10 * GIB, 20 * MILLISECOND, 20) >= 40 * MIB);
}

TEST(runs_share_the_minimum_but_each_can_overlap_two_blocks)
{
	assert_int_equal(readahead_limit(&bounds, &(struct timing){}, LANE, 2, false, 0), 4 * MIB);
	assert_int_equal(readahead_limit(&bounds, &(struct timing){}, LANE, 64, false, 0), 2 * MIB);
}

static struct timing near = { { 4 * QUICKEST }, { 2 * QUICKEST }, .useful = UINT64_MAX };
static uint64_t now = SECOND;

static uint64_t limit_after(unsigned reads, uint64_t latency, uint64_t pause)
{
	while (reads--) {
		now += pause + latency;
		readahead_note_small_read(&bounds, &near, LANE,
					  (struct latency){ latency, QUICKEST }, now);
	}
	return readahead_limit(&bounds, &near, LANE, 1, false, now);
}

TEST(prompt_reads_cost_runs_nothing)
{
	assert_int_equal(limit_after(1000, QUICKEST + QUICKEST / 2, 0), UINT64_MAX);
}

TEST(nor_does_a_delayed_one_now_and_then)
{
	assert_true(limit_after(1000, 10 * QUICKEST, 50 * MILLISECOND) >= 32 * MIB);
}

TEST(delayed_reads_narrow_runs_until_they_are_prompt_again)
{
	assert_int_equal(limit_after(10, 10 * QUICKEST, 0), 512 * KIB);
	assert_int_equal(limit_after(50, QUICKEST, 0), UINT64_MAX);
}

TEST(reads_that_would_exceed_a_narrow_window_go_in_pieces)
{
	assert_int_equal(readahead_pace(&bounds, limit_after(1, QUICKEST, 0), MIB), 0);
	assert_int_equal(readahead_pace(&bounds, 2 * MIB, MIB), 0);
	assert_int_equal(readahead_pace(&bounds, limit_after(10, 10 * QUICKEST, 0), MIB),
			 256 * KIB);
	assert_int_equal(readahead_pace(&bounds, 512 * KIB, 128 * KIB), 0);
	assert_int_equal(readahead_pace(&(struct window_bounds){ 512 * KIB }, 512 * KIB, MIB), 0);
}

TEST(or_until_they_stop)
{
	assert_int_equal(limit_after(10, 10 * QUICKEST, 0), 512 * KIB);
	assert_int_equal(readahead_limit(&bounds, &near, LANE, 1, false, now + 20 * MILLISECOND),
			 UINT64_MAX);
}

TEST(other_exports_and_long_paths_keep_their_speed)
{
	const struct timing far = { { 90 * MILLISECOND },
				    { 20 * MILLISECOND },
				    .useful = UINT64_MAX };

	limit_after(10, 10 * QUICKEST, 0);
	assert_int_equal(readahead_limit(&bounds, &near, LANE + 1, 1, false, now), UINT64_MAX);
	assert_int_equal(readahead_limit(&bounds, &far, LANE, 1, false, now), 10 * MIB);
	assert_int_equal(readahead_limit(&bounds, &far, LANE, 1, true, now), 45 * MIB);
	assert_int_equal(readahead_limit(&bounds, &(struct timing){ .useful = UINT64_MAX }, LANE, 1,
					 false, now),
			 UINT64_MAX);
}

TEST(small_reads_of_another_export_change_nothing)
{
	limit_after(10, 10 * QUICKEST, 0);
	readahead_note_small_read(&bounds, &(struct timing){}, LANE + 1,
				  (struct latency){ QUICKEST, QUICKEST }, now);
	assert_int_equal(readahead_limit(&bounds, &near, LANE, 1, false, now), 512 * KIB);
}

TEST(a_delay_that_narrowing_does_not_cure_is_in_time_taken_as_usual)
{
	assert_int_equal(limit_after(1000, 10 * QUICKEST, 0), UINT64_MAX);
}
