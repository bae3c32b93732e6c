/* Shares of something scarce. */
#include "proto/base/share.h"

#include "tests/unit/unit.h"

static unsigned take_all_allowed(struct shares *shares, uint64_t key)
{
	unsigned taken = 0;

	for (; shares_allow(shares, key, 1); taken++)
		shares_take(shares, key, 1, 0);
	return taken;
}

TEST(each_greedy_holder_gets_two_thirds_of_what_is_left)
{
	static const unsigned expected[] = { 54, 18, 6, 2, 1, 0 };
	struct shares shares;

	assert_int_equal(shares_init(&shares, 81), 0);
	for (size_t key = 0; key < ARRAY_SIZE(expected); key++)
		assert_int_equal(take_all_allowed(&shares, key), expected[key]);
	shares_destroy(&shares);
}

TEST(a_hung_holder_counts_against_itself_only)
{
	const uint64_t later = SHARE_STALL_TIME + 1;
	struct shares shares;

	assert_int_equal(shares_init(&shares, 16), 0);
	shares_take(&shares, 1, 4, 0);
	assert_true(shares_within_depth(&shares, 1, 5, 0));
	assert_false(shares_within_depth(&shares, 2, 4, SHARE_STALL_TIME));
	assert_true(shares_within_depth(&shares, 2, 4, later));
	assert_false(shares_within_depth(&shares, 1, 4, later));

	shares_take(&shares, 2, 2, later);
	assert_true(shares_within_depth(&shares, 2, 4, later));
	shares_give_back(&shares, 1, 1, later);
	assert_false(shares_within_depth(&shares, 2, 4, later));
	shares_destroy(&shares);
}

PROPERTY(the_books_balance_and_a_newcomer_gets_what_is_free, 200)
{
	unsigned capacity = chance_between(1, 40), held[50] = {}, total = 0;
	struct shares shares;

	assert_int_equal(shares_init(&shares, capacity), 0);
	for (int step = 0; step < 500; step++) {
		unsigned key = chance_scale(ARRAY_SIZE(held) - 1), amount = chance_between(1, 3);

		if (held[key] >= amount && chance_one_in(2)) {
			shares_give_back(&shares, key, amount, 0);
			held[key] -= amount;
			total -= amount;
		} else if (shares_allow(&shares, key, amount)) {
			shares_take(&shares, key, amount, 0);
			held[key] += amount;
			total += amount;
		} else {
			assert_true(held[key] || total + amount > capacity);
		}
		assert_int_equal(shares.held, total);
		assert_in_range(total, shares.holder_count, capacity);
	}
	shares_destroy(&shares);
}
