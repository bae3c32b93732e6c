/* Blocks that the workers of a server share. */
#include "server/io/block.h"

#include <errno.h>

#include "server/io/scheduler.h"
#include "tests/unit/unit.h"

#define SLOTS 32

static struct blocks one, other;
static struct block_waiter waiter;
static struct loop loop;
static unsigned wakings;

static void note_waking(struct task *task)
{
	wakings++;
}

static void begin(void)
{
	static char bytes[2][SLOTS * MIB];

	assert_int_equal(blocks_init(&one, &(struct arena){ bytes[0], SLOTS * MIB }, 0), 0);
	assert_int_equal(blocks_init(&other, &(struct arena){ bytes[1], SLOTS * MIB }, 1), 0);
	assert_int_equal(loop_init(&loop, 0), 0);
	waiter.loop = &loop;
	task_init(&waiter.filled, note_waking);
	wakings = 0;
}

static void end(void)
{
	assert_int_equal(one.free_count + one.shared_count, SLOTS);
	assert_int_equal(other.free_count + other.shared_count, SLOTS);
	blocks_destroy(&one);
	blocks_destroy(&other);
	loop_destroy(&loop);
	assert_int_equal(blocks_capacity(), 0);
}

static struct block *take(struct blocks *blocks)
{
	assert_true(blocks_make_room(blocks));
	return block_take(blocks);
}

static enum block_role share(struct blocks *blocks, uint64_t index, struct block **block)
{
	*block = take(blocks);
	return block_share(block, &(struct block_key){ 1, 1, index }, true, &waiter);
}

/* Returns whether the drive was spared. */
static bool read_shared(struct blocks *blocks, uint64_t index)
{
	struct block *block;
	enum block_role role = share(blocks, index, &block);

	if (role == BLOCK_TO_FILL)
		block_filled(block, MIB);
	block_release(block);
	return role == BLOCK_READY;
}

TEST(another_worker_waits_for_the_one_read_and_sends_from_its_slot)
{
	struct block *first, *second;

	begin();
	assert_int_equal(share(&one, 7, &first), BLOCK_TO_FILL);
	assert_int_equal(share(&other, 7, &second), BLOCK_AWAITED);
	assert_ptr_equal(first, second);
	assert_int_equal(other.free_count, SLOTS);
	loop_turn(&loop, 0);
	assert_int_equal(wakings, 0);
	block_filled(first, 100);
	loop_turn(&loop, 0);
	assert_int_equal(wakings, 1);
	assert_int_equal(second->length, 100);
	block_release(first);
	block_release(second);
	assert_true(read_shared(&other, 7));
	end();
}

TEST(a_block_that_could_not_be_read_is_found_by_nobody)
{
	struct block *failed;

	begin();
	assert_int_equal(share(&one, 7, &failed), BLOCK_TO_FILL);
	block_filled(failed, -EIO);
	assert_false(read_shared(&other, 7));
	block_release(failed);
	assert_true(read_shared(&one, 7));
	end();
}

TEST(users_on_other_workers_leave_a_worker_an_eighth_of_its_slots)
{
	struct block *pinned[SLOTS];
	unsigned count = 0;

	begin();
	for (; share(&one, count, &pinned[count]) == BLOCK_TO_FILL; count++)
		block_filled(pinned[count], MIB);
	assert_int_equal(count, SLOTS * 7 / 8);
	for (unsigned i = 0; i <= count; i++)
		block_release(pinned[i]);
	end();
}

PROPERTY(no_scan_evicts_the_blocks_that_were_shared_last, 50)
{
	const unsigned hot = (SLOTS - 1) / 3;
	struct block *held[SLOTS];
	struct shares slots;
	unsigned count = 0;

	begin();
	assert_int_equal(shares_init(&slots, SLOTS), 0);
	for (unsigned index = 0; index < 3 * SLOTS; index++) {
		assert_false(read_shared(&one, index));
		assert_true(read_shared(&other, index));
	}
	for (unsigned index = 1000; index < 1500 || count;) {
		if (index < 1500 && shares_allow(&slots, 0, 1) && !chance_one_in(4)) {
			shares_take(&slots, 0, 1, 0);
			held[count] = take(&one);
			blocks_make_room(&one); /* as a worker does before it asks the scheduler */
			count++;
			index++;
		} else if (count) {
			block_release(held[--count]);
			shares_give_back(&slots, 0, 1, 0);
		}
	}
	for (unsigned index = 3 * SLOTS - hot; index < 3 * SLOTS; index++)
		assert_true(read_shared(&other, index));
	shares_destroy(&slots);
	end();
}

TEST(a_reader_may_lag_by_all_that_can_be_kept)
{
	const unsigned lag = SLOTS * 7 / 8 - 1;

	begin();
	for (unsigned index = 0; index < 10 * SLOTS; index++) {
		assert_false(read_shared(&one, index));
		assert_true(index < lag / 2 || read_shared(&other, index - lag / 2));
		assert_true(index < lag || read_shared(&other, index - lag));
	}
	end();
}

TEST(a_block_recurs_only_while_it_could_still_be_kept)
{
	struct block_key key = { 2, 1, 0 };

	begin();
	assert_false(block_recurs(&key));
	assert_true(block_recurs(&key));
	for (int pass = 0; pass < 2; pass++) {
		for (key.index = 1; key.index <= blocks_capacity() + 1; key.index++)
			assert_false(block_recurs(&key));
	}
	end();
}
