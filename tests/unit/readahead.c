/* The read-ahead policy, against readers of several habits and with slots to spare. */
#include "client/cache/readahead.h"

#include "proto/wire.h"
#include "tests/unit/unit.h"

#define FILE_SIZE (1024 * GIB)

static struct model {
	struct readahead policy;
	uint64_t fetched_from[READAHEAD_RUNS], fetched_to[READAHEAD_RUNS];
	uint64_t limit, file_size;
	uint64_t fetched, missed, waits;
	uint64_t awaited; /* how much of what has been fetched is still on its way */
} model;

static void begin(uint64_t limit, bool network_is_slow)
{
	model = (struct model){ .limit = limit,
				.file_size = FILE_SIZE,
				.awaited = network_is_slow ? FILE_SIZE : 0 };
}

/* Returns the window of the read's run. */
static uint64_t read_at(uint64_t offset, uint64_t size)
{
	bool fresh, hit, waits;
	unsigned index = readahead_observe(&model.policy, offset, size, &fresh);
	const struct run *run = &model.policy.runs[index];
	uint64_t *from = &model.fetched_from[index], *to = &model.fetched_to[index], length;

	if (fresh)
		*from = *to = 0;
	hit = offset >= *from && offset + size <= *to;
	model.missed += !hit;
	waits = !hit || offset + size + model.awaited > *to;
	model.waits += waits;
	readahead_adapt(&model.policy, index, size,
			waits           ? 0
			: model.awaited ? *to - model.awaited
					: UINT64_MAX,
			model.limit);
	assert_true(run->window <= model.limit);

	if (*to < run->next)
		*from = *to = run->next;
	while ((length = readahead_piece(run, *to, model.file_size))) {
		assert_int_equal(wire_first_piece(*to, length), length);
		*to += length;
		model.fetched += length;
		assert_true(*to <= MIN(run->next + run->window, model.file_size));
	}
	return run->window;
}

static uint64_t read_run(uint64_t offset, uint64_t size, uint64_t count)
{
	uint64_t window = 0;

	for (uint64_t i = 0; i < count; i++)
		window = read_at(offset + i * size, size);
	return window;
}

static uint64_t any_size(void)
{
	return 1 + chance_scale(MIB - 1);
}

TEST(the_window_grows_while_the_reader_waits_and_shrinks_when_it_does_not)
{
	begin(64 * MIB, true);
	assert_int_equal(read_run(0, MIB, 20), 64 * MIB);
	model.awaited = 0;
	assert_int_equal(read_run(20 * MIB, MIB, 2000), 2 * MIB);
}

PROPERTY(the_window_never_shrinks_below_what_the_path_holds, 100)
{
	uint64_t size = 128 * KIB << chance_between(0, 3), count = GIB / size;

	begin(64 * MIB, false);
	model.awaited = chance_between(2, 40) * MIB;
	read_run(0, size, count);
	model.waits = 0;
	read_run(GIB, size, count);
	assert_int_equal(model.waits, 0);
}

PROPERTY(a_presumed_run_is_the_one_that_its_reads_continue, 100)
{
	uint64_t size = any_size(), count = howmany(4 * MIB, size);

	begin(64 * MIB, false);
	readahead_presume(&model.policy, model.limit);
	assert_int_equal(read_at(0, size), 4 * MIB);
	assert_true(readahead_as_presumed(&model.policy, size));
	assert_false(readahead_as_presumed(&model.policy, size + 1));
	read_run(size, size, count);
	assert_int_equal(model.policy.count, 1);
	assert_true(readahead_as_presumed(&model.policy, FILE_SIZE));
}

TEST(a_run_from_elsewhere_is_not_as_presumed)
{
	begin(64 * MIB, false);
	read_run(GIB, MIB, 20);
	assert_false(readahead_as_presumed(&model.policy, FILE_SIZE));
}

TEST(short_runs_stop_being_read_ahead_until_a_long_one_comes)
{
	uint64_t run = 1;

	begin(64 * MIB, true);
	for (; run < 2UL * READAHEAD_RUNS; run++)
		read_run(run * GIB, 128 * KIB, 4);
	assert_int_equal(read_run(run++ * GIB, 128 * KIB, 4), 0);
	assert_int_equal(read_run(run++ * GIB, MIB, 32), 64 * MIB);
	assert_int_not_equal(read_run(run * GIB, 128 * KIB, 4), 0);
}

PROPERTY(a_sequential_reader_misses_only_at_first_and_wastes_little, 300)
{
	uint64_t size = any_size(), count = 1 + chance_scale(2000);

	begin(chance_between(4, 1024) * MIB, chance_one_in(2));
	read_run(chance_scale(GIB), size, count);
	assert_in_range(model.missed, 1, 4);
	assert_true(model.fetched <= 5 * count * size + 32 * KIB);
}

PROPERTY(interleaved_runs_are_each_followed, 50)
{
	uint64_t count = chance_between(2, READAHEAD_RUNS), size = any_size(),
		 done[READAHEAD_RUNS] = {};

	begin(64 * MIB, true);
	for (int step = 0; step < 3000; step++) {
		uint64_t run = chance_between(0, count - 1);

		read_at(run * 8 * GIB + done[run]++ * size, size);
	}
	assert_true(model.missed <= 4 * count);
}

PROPERTY(reads_that_overtake_each_other_stay_one_run, 200)
{
	uint64_t size = 4 * KIB << chance_between(0, 8), at = 32;

	begin(64 * MIB, true);
	read_run(0, size, at);
	for (model.missed = 0; at < 1000; at += 4) {
		uint64_t mask = chance_between(0, 3);

		for (uint64_t i = 0; i < 4; i++)
			read_at((at + (i ^ mask)) * size, size);
	}
	assert_int_equal(model.policy.count, 1);
	assert_int_equal(model.missed, 0);
}

PROPERTY(random_repeated_and_strided_reads_fetch_nothing, 60)
{
	uint64_t size = any_size(), stride = chance_between(2, 20), habit = chance_between(0, 2);

	begin(64 * MIB, true);
	for (uint64_t i = 0; i < 1000; i++) {
		uint64_t offsets[] = { chance_between(0, FILE_SIZE / size - 1), 7, i * stride };

		read_at(offsets[habit] * size, size);
	}
	assert_int_equal(model.fetched, 0);
}

PROPERTY(any_reader_stays_within_the_limit_and_the_file, 300)
{
	uint64_t at = 0;

	begin(chance_one_in(8) ? 0 : 4 * KIB + chance_scale(GIB), chance_one_in(2));
	model.file_size = 1 + chance_scale(GIB);
	for (int step = 0; step < 300; step++) {
		uint64_t size = any_size();

		if (at >= model.file_size || chance_one_in(10))
			at = (at + chance_scale(GIB)) % model.file_size;
		size = MIN(size, model.file_size - at);
		read_at(at, size);
		at += size;
	}
	assert_true(model.limit || !model.fetched);
}
