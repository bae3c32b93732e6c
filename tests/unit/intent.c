/* Which lookups count as the second try of a refused open. */
#include "client/fs/intent.h"

#include "client/fs/node.h"
#include "proto/base/clock.h"
#include "tests/unit/unit.h"

#define SUBJECT 7

static struct intents intents;
static struct inode refused;

static bool retries(pid_t thread)
{
	return intent_of_lookup(&intents, thread, SUBJECT, clock_now()) == INTENT_RETRY;
}

TEST(a_retry_belongs_to_one_thread_and_outlasts_any_number_of_others)
{
	const pid_t stride = ARRAY_SIZE(intents.openers);

	intents = (struct intents){};
	intent_refused(&intents, 1, &refused);
	intent_refused(&intents, 1 + stride, &refused);
	for (pid_t other = 2; other < 100; other++) {
		assert_false(retries(other));
		assert_false(retries(1 + other * stride));
	}
	assert_true(retries(1));
	assert_true(retries(1 + stride));
}

TEST(a_retry_ends_with_its_open_or_with_time)
{
	struct call *opened;

	intents = (struct intents){};
	intent_refused(&intents, 1, &refused);
	assert_int_equal(intent_take(&intents, 1, &refused, &opened, clock_now()),
			 ATTEMPT_SAME_INODE);
	assert_false(retries(1));

	intent_refused(&intents, 1, &refused);
	assert_int_equal(intent_of_lookup(&intents, 1, SUBJECT, clock_now() + 2 * SECOND),
			 INTENT_UNKNOWN);
}
