/* Who gets a worker's next slot. */
#include "server/io/scheduler.h"

#include "tests/unit/unit.h"

#define ACCOUNTS 4

static struct scheduler scheduler;
static struct account accounts[ACCOUNTS];
static struct ticket tickets[1024];
static unsigned ticket_count;
static uint64_t now;

static void begin(unsigned slots)
{
	assert_int_equal(scheduler_init(&scheduler, slots), 0);
	for (unsigned i = 0; i < ACCOUNTS; i++)
		account_init(&accounts[i]);
	ticket_count = now = 0;
}

static void end(void)
{
	for (unsigned i = 0; i < ticket_count; i++) {
		if (tickets[i].flow)
			scheduler_withdraw(&tickets[i]);
	}
	assert_true(list_empty(&scheduler.accounts));
	scheduler_destroy(&scheduler);
}

/* Submits @count alike, and returns the last. */
static struct ticket *submit(unsigned count, unsigned account, uint64_t lane, uint32_t size,
			     bool ahead)
{
	while (count--) {
		tickets[ticket_count] = (struct ticket){ &accounts[account], lane, size, ahead };
		assert_int_equal(scheduler_submit(&scheduler, &tickets[ticket_count++], now), 0);
	}
	return &tickets[ticket_count - 1];
}

static unsigned dispatch_all(void)
{
	unsigned count = 0;

	while (scheduler_next(&scheduler, now))
		count++;
	return count;
}

/* Serves the next ticket at once, and has its client ask for the same again. */
static struct ticket *serve_one(void)
{
	struct ticket *ticket = scheduler_next(&scheduler, now);

	assert_non_null(ticket);
	scheduler_release(&scheduler, ticket);
	assert_int_equal(scheduler_submit(&scheduler, ticket, now), 0);
	return ticket;
}

TEST(demanded_reads_pass_read_ahead_in_their_order)
{
	struct ticket *first, *second, *other_lane;

	begin(16);
	submit(5, 0, 1, MIB, true);
	first = submit(1, 0, 1, MIB, false);
	second = submit(1, 0, 1, MIB, false);
	assert_ptr_equal(scheduler_next(&scheduler, now), first);
	assert_ptr_equal(scheduler_next(&scheduler, now), second);
	other_lane = submit(1, 0, 2, MIB, false);
	assert_ptr_equal(scheduler_next(&scheduler, now), other_lane);
	end();
}

TEST(demanded_reads_that_never_end_do_not_starve_read_ahead)
{
	for (uint64_t lane = 1; lane <= 2; lane++) {
		struct ticket *ahead;
		unsigned passes = 0;

		begin(16);
		submit(10, 0, 1, 4 * KIB, false);
		ahead = submit(1, 0, lane, MIB, true);
		while (passes < 1000 && serve_one() != ahead)
			passes++;
		assert_in_range(passes, PASSES_MAX, PASSES_MAX + 10);
		end();
	}
}

TEST(the_lanes_of_a_client_take_turns)
{
	begin(16);
	for (uint64_t lane = 0; lane < 3; lane++)
		submit(4, 0, lane, MIB, true);
	for (uint64_t turn = 0; turn < 9; turn++)
		assert_int_equal(serve_one()->lane, turn % 3);
	end();
}

TEST(among_equal_clients_a_demanded_read_goes_first)
{
	struct ticket *demanded;

	begin(16);
	submit(1, 0, 1, MIB, true);
	submit(1, 1, 1, MIB, true);
	demanded = submit(1, 1, 2, MIB, false);
	assert_ptr_equal(scheduler_next(&scheduler, now), demanded);
	end();
}

TEST(neither_a_client_nor_a_lane_gets_all_slots)
{
	begin(27);
	for (uint64_t lane = 0; lane < 10; lane++)
		submit(10, 0, lane, MIB, false);
	assert_int_equal(dispatch_all(), 18);
	end();

	begin(27);
	for (unsigned account = 0; account < ACCOUNTS; account++)
		submit(30, account, 1, MIB, false);
	assert_int_equal(dispatch_all(), 18);
	submit(1, 0, 2, MIB, false);
	assert_int_equal(dispatch_all(), 1);
	end();
}

TEST(a_congested_client_is_passed_over)
{
	begin(16);
	accounts[0].congested = true;
	submit(3, 0, 1, MIB, false);
	submit(2, 1, 1, MIB, true);
	assert_int_equal(dispatch_all(), 2);
	accounts[0].congested = false;
	assert_int_equal(dispatch_all(), 3);
	end();
}

TEST(an_idle_client_goes_first_but_has_saved_nothing_up)
{
	unsigned turns = 0;

	begin(16);
	submit(50, 0, 1, MIB, false);
	for (int i = 0; i < 100; i++)
		serve_one();
	submit(50, 1, 1, MIB, false);
	assert_ptr_equal(serve_one()->account, &accounts[1]);
	for (int i = 0; i < 20; i++)
		turns += serve_one()->account == &accounts[1];
	assert_in_range(turns, 9, 11);
	end();
}

TEST(a_small_reader_keeps_the_queue_of_its_drive_short_for_a_while)
{
	begin(96);
	submit(1, 1, 1, 4 * KIB, false);
	submit(40, 0, 1, MIB, true);
	assert_in_range(dispatch_all(), 2, 8);
	now += SECOND;
	dispatch_all();
	assert_int_equal(accounts[0].held, 40);
	end();
}

TEST(a_slow_small_read_keeps_the_queue_short_until_just_after_its_answer)
{
	struct ticket *small;

	begin(96);
	small = submit(1, 1, 1, 4 * KIB, false);
	submit(40, 0, 1, MIB, true);
	dispatch_all();
	now += 300 * MILLISECOND;
	assert_int_equal(dispatch_all(), 0);
	scheduler_release(&scheduler, small);
	assert_int_equal(dispatch_all(), 0);
	now += 100 * MILLISECOND;
	dispatch_all();
	assert_int_equal(accounts[0].held, 40);
	end();
}

TEST(blocks_of_other_drives_do_not_count_beside_a_small_read)
{
	begin(96);
	submit(10, 0, 2, MIB, true);
	assert_int_equal(dispatch_all(), 10);
	submit(1, 1, 1, 4 * KIB, false);
	submit(10, 0, 1, MIB, true);
	assert_in_range(dispatch_all(), 2, 5);
	end();
}

TEST(each_drive_with_a_small_reader_has_a_short_queue)
{
	begin(96);
	for (uint64_t lane = 1; lane <= 2; lane++) {
		submit(1, 0, lane, 4 * KIB, false);
		submit(20, lane, lane, MIB, true);
	}
	assert_in_range(dispatch_all(), 4, 10);
	end();
}

PROPERTY(clients_get_equal_bytes_whatever_their_depth_and_size, 50)
{
	uint64_t bytes[ACCOUNTS] = {};

	begin(chance_between(2, 128));
	for (unsigned account = 0; account < ACCOUNTS; account++) {
		for (uint64_t lanes = chance_between(1, 4); lanes; lanes--)
			submit(chance_between(1, 60), account, lanes,
			       64 * KIB << chance_between(0, 4), chance_one_in(2));
	}
	for (int i = 0; i < 2000; i++) {
		const struct ticket *ticket = serve_one();

		bytes[ticket->account - accounts] += ticket->size;
	}
	for (unsigned account = 1; account < ACCOUNTS; account++)
		assert_in_range(bytes[account], bytes[0] - MIB, bytes[0] + MIB);
	end();
}

PROPERTY(each_ticket_is_served_once_unless_withdrawn, 200)
{
	unsigned slots = chance_between(2, 12), held = 0, open = 0;
	struct ticket *holding[12], *ticket;

	begin(slots);
	while (open || ticket_count < 300) {
		now += chance_scale(20 * MILLISECOND);
		if (ticket_count < 300 && chance_one_in(2)) {
			submit(1, chance_scale(ACCOUNTS - 1), chance_scale(3),
			       MIB >> chance_scale(10), chance_one_in(2));
			open++;
			ticket = &tickets[chance_between(0, ticket_count - 1)];
			if (ticket->flow && chance_one_in(4)) {
				scheduler_withdraw(ticket);
				open--;
			}
		} else if (!chance_one_in(3) && (ticket = scheduler_next(&scheduler, now))) {
			assert_true(held < slots);
			holding[held++] = ticket;
		} else if (held) {
			scheduler_release(&scheduler, holding[--held]);
			open--;
		} else if (open) {
			holding[held++] = scheduler_next(&scheduler, now);
			assert_non_null(holding[0]);
		}
	}
	assert_true(list_empty(&scheduler.accounts));
	assert_int_equal(scheduler.slots.held, 0);
	end();
}
