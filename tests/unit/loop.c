/* The event loop, on the real clock. Nothing here depends on how fast the machine is. */
#include "proto/base/loop.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/unit/unit.h"

#define POSTS 20000

static struct loop loop;
static struct timer timers[4];
static char order[16];

static void note_turn(struct task *task)
{
	order[strlen(order)] = (char)('0' + (container_of(task, struct timer, task) - timers));
}

static void begin(uint64_t spin_limit)
{
	memset(order, 0, sizeof(order));
	assert_int_equal(loop_init(&loop, spin_limit), 0);
	for (size_t i = 0; i < ARRAY_SIZE(timers); i++)
		task_init(&timers[i].task, note_turn);
}

TEST(tasks_run_once_in_order_unless_cancelled)
{
	begin(0);
	for (const char *digit = "21023"; *digit; digit++)
		loop_defer(&loop, &timers[*digit - '0'].task);
	task_cancel(&timers[0].task);
	loop_turn(&loop, NEVER);
	assert_string_equal(order, "213");
	loop_defer(&loop, &timers[0].task);
	loop_destroy(&loop);
	assert_string_equal(order, "2130");
}

TEST(timers_run_by_their_time_and_never_early)
{
	uint64_t start = clock_now();

	begin(0);
	loop_set_timer(&loop, &timers[0], start + MILLISECOND);
	loop_set_timer(&loop, &timers[1], start + 5 * MILLISECOND);
	loop_set_timer(&loop, &timers[2], start + 5 * MILLISECOND);
	loop_set_timer(&loop, &timers[3], start + 2 * MILLISECOND);
	loop_set_timer(&loop, &timers[0], start + 20 * MILLISECOND);
	task_cancel(&timers[3].task);
	assert_int_equal(loop_settle(&loop), start + 5 * MILLISECOND);
	while (strlen(order) < 3)
		loop_turn(&loop, NEVER);
	assert_string_equal(order, "120");
	assert_true(clock_now() >= start + 20 * MILLISECOND);
	assert_in_range(counter_get(&loop.sleeps), 0, 3);
	assert_int_equal(loop_settle(&loop), NEVER);
	loop_destroy(&loop);
}

static void come_again(struct task *task)
{
	note_turn(task);
	loop_set_timer(&loop, &timers[0], 0);
}

TEST(a_timer_that_sets_itself_waits_for_the_next_turn)
{
	begin(0);
	task_init(&timers[0].task, come_again);
	loop_set_timer(&loop, &timers[0], 0);
	loop_turn(&loop, NEVER);
	loop_turn(&loop, NEVER);
	assert_string_equal(order, "00");
	loop_destroy(&loop);
}

static struct watch watches[2];
static unsigned calls;

static void end_both_watches(struct watch *watch, uint32_t events)
{
	calls++;
	for (size_t i = 0; i < ARRAY_SIZE(watches); i++)
		assert_int_equal(loop_watch(&loop, &watches[i], 0), 0);
}

TEST(a_watch_that_has_ended_gets_no_event_of_the_same_turn)
{
	begin(0);
	for (size_t i = 0; i < ARRAY_SIZE(watches); i++) {
		watches[i] = (struct watch){ eventfd(1, EFD_CLOEXEC), .ready = end_both_watches };
		assert_int_equal(loop_watch(&loop, &watches[i], EPOLLIN), 0);
	}
	loop_turn(&loop, NEVER);
	loop_turn(&loop, 0);
	assert_int_equal(calls, 1);
	close(watches[0].fd);
	close(watches[1].fd);
	loop_destroy(&loop);
}

static bool arrived, delivered;

static bool poll_queue(struct poller *poller)
{
	delivered = arrived;
	return arrived;
}

static void arrive_while_arming(struct poller *poller)
{
	arrived = true;
}

TEST(what_arrives_just_before_the_arming_is_not_slept_on)
{
	struct poller poller = { .poll = poll_queue, .arm = arrive_while_arming };

	begin(0);
	list_init(&poller.entry);
	loop_add_poller(&loop, &poller);
	loop_turn(&loop, 0);
	assert_false(delivered);
	loop_turn(&loop, clock_now() + SECOND);
	assert_true(delivered);
	assert_int_equal(counter_get(&loop.sleeps), 0);
	loop_destroy(&loop);
}

static void defer_while_arming(struct poller *poller)
{
	arrived = false;
	loop_defer(&loop, &timers[1].task);
}

TEST(a_task_deferred_by_the_arming_is_not_slept_on)
{
	struct poller poller = { .poll = poll_queue, .arm = defer_while_arming };

	begin(0);
	list_init(&poller.entry);
	loop_add_poller(&loop, &poller);
	loop_turn(&loop, clock_now() + SECOND);
	assert_string_equal(order, "1");
	assert_int_equal(counter_get(&loop.sleeps), 0);
	loop_destroy(&loop);
}

static atomic_uint posted, seen;

static void see_post(struct task *task)
{
	seen = posted;
}

/* A lost wake-up would leave this waiting for ever. */
static void *post_many(void *unused)
{
	while (++posted < POSTS) {
		loop_post(&loop, &timers[0].task);
		while (posted % 16 == 0 && seen != posted)
			sched_yield();
	}
	loop_stop(&loop);
	return NULL;
}

TEST(posts_from_another_thread_always_wake_the_loop)
{
	pthread_t thread;

	begin(10 * MICROSECOND);
	task_init(&timers[0].task, see_post);
	assert_int_equal(pthread_create(&thread, NULL, post_many, NULL), 0);
	loop_run(&loop);
	pthread_join(thread, NULL);
	assert_in_range(seen, POSTS - 16, POSTS);
	loop_destroy(&loop);
}
