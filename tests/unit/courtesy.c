/* How far streams give way to small reads. */
#include "client/cache/courtesy.h"

#include "proto/base/clock.h"
#include "tests/unit/unit.h"

#define QUICKEST (100 * MICROSECOND)

#define LANE 7

static const struct pace near = { .quickest = 4 * QUICKEST };
static struct courtesy courtesy;
static uint64_t now = SECOND, usual = QUICKEST;

static uint64_t limit_after(unsigned reads, uint64_t latency, uint64_t pause)
{
	while (reads--) {
		now += pause + latency;
		courtesy_note(&courtesy, LANE, latency, &usual, now);
	}
	return courtesy_limit(&courtesy, LANE, &near, now);
}

TEST(prompt_reads_cost_streams_nothing)
{
	assert_int_equal(limit_after(1000, QUICKEST + QUICKEST / 2, 0), UINT64_MAX);
}

TEST(nor_does_a_delayed_one_now_and_then)
{
	assert_true(limit_after(1000, 10 * QUICKEST, 50 * MILLISECOND) >= 32 * MIB);
}

TEST(delayed_reads_narrow_streams_until_they_are_prompt_again)
{
	assert_int_equal(limit_after(10, 10 * QUICKEST, 0), 512 * KIB);
	assert_int_equal(limit_after(50, QUICKEST, 0), UINT64_MAX);
}

TEST(or_until_they_stop)
{
	assert_int_equal(limit_after(10, 10 * QUICKEST, 0), 512 * KIB);
	assert_int_equal(courtesy_limit(&courtesy, LANE, &near, now + 20 * MILLISECOND),
			 UINT64_MAX);
}

TEST(other_exports_and_long_paths_keep_their_speed)
{
	const struct pace far = { .quickest = 20 * MILLISECOND };

	limit_after(10, 10 * QUICKEST, 0);
	assert_int_equal(courtesy_limit(&courtesy, LANE + 1, &near, now), UINT64_MAX);
	assert_int_equal(courtesy_limit(&courtesy, LANE, &far, now), 10 * MIB);
	assert_int_equal(courtesy_limit(&courtesy, LANE, &(struct pace){}, now), UINT64_MAX);
}

TEST(small_reads_of_another_export_change_nothing)
{
	limit_after(10, 10 * QUICKEST, 0);
	courtesy_note(&courtesy, LANE + 1, QUICKEST, &(uint64_t){ 0 }, now);
	assert_int_equal(courtesy_limit(&courtesy, LANE, &near, now), 512 * KIB);
}

TEST(a_delay_that_narrowing_does_not_cure_is_in_time_taken_as_usual)
{
	assert_int_equal(limit_after(1000, 10 * QUICKEST, 0), UINT64_MAX);
}
