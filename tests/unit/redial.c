/* The pace of dials in an outage. tests/simulation counts the dials of whole clients. */
#include "client/remote/redial.h"

#include "tests/unit/unit.h"

#define START (1000 * SECOND)

TEST(a_failure_rations_dials_until_the_server_is_heard)
{
	struct redial redial = {};

	assert_true(redial_take_turn(&redial, START, 1) && redial_take_turn(&redial, START, 1));
	redial_failed(&redial, START);
	assert_true(redial_take_turn(&redial, START, 1));
	assert_false(redial_take_turn(&redial, START, 1));
	redial_heard(&redial, START + 2);
	redial_failed(&redial, START + 1); /* a straggler */
	assert_true(redial_take_turn(&redial, START + 3, 1) &&
		    redial_take_turn(&redial, START + 3, 1));
}

TEST(hosts_that_lost_the_server_together_spread_out)
{
	unsigned quarters[4] = {};

	for (uint64_t host = 0; host < 1000; host++) {
		uint64_t now = 2 * START + host;
		struct redial redial = {};

		redial_failed(&redial, START);
		assert_true(redial_take_turn(&redial, now, 1));
		assert_in_range(redial.next_at - now, 2 * SECOND + 1, 4 * SECOND);
		quarters[(now + 4 * SECOND - redial.next_at) / (SECOND / 2)]++;
	}
	for (size_t i = 0; i < ARRAY_SIZE(quarters); i++)
		assert_in_range(quarters[i], 150, 350);
}
