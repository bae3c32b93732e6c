/*
 * The policy for the page cache, beside that for runs, on the traces of real programs in
 * tests/traces and on made-up habits. Pieces land at once, so this counts waits and bytes.
 */
#include "client/cache/plan.h"

#include <unistd.h>

#include "client/cache/readahead.h"
#include "proto/base/clock.h"
#include "proto/wire.h"
#include "tests/unit/unit.h"

#define PAGE ((uint64_t)getpagesize())
#define TRACE_PAGE 4096
#define LOOPBACK (30 * MICROSECOND)
#define FAR MILLISECOND
#define PLENTY (64 * GIB)
#define LITTLE (64 * MIB)

enum page {
	ABSENT,
	IN_SLOT, /* fetched ahead of a run */
	STORED,
	USED
};

static struct model {
	struct plan plan;
	struct readahead runs;
	uint64_t fetched_to[READAHEAD_RUNS];
	uint8_t *pages;
	uint64_t size, room, latency;
	uint64_t waits, fetched, stored, used;
} model;

static void end(void)
{
	plan_destroy(&model.plan);
	free(model.pages);
	model = (struct model){};
}

static void begin(uint64_t size, uint64_t room, uint64_t latency)
{
	end();
	model = (struct model){
		.pages = calloc(size / PAGE + 1, 1), .size = size, .room = room, .latency = latency
	};
	plan_init(&model.plan, size);
}

static void fetch(struct span span, enum page to)
{
	assert_true(span.from < span.to && span.to <= model.size);
	model.fetched += span.to - span.from;
	for (uint64_t page = span.from / PAGE; page * PAGE < span.to; page++)
		model.pages[page] = MAX(model.pages[page], to);
	plan_note_latency(&model.plan, model.latency);
}

static void fetch_planned(void)
{
	struct span piece;

	while (plan_peek(&model.plan, &piece)) {
		assert_true(piece.from % PAGE == 0 && piece.to - piece.from <= WIRE_BLOCK_SIZE);
		plan_advance(&model.plan, piece);
		fetch(piece, STORED);
		model.stored += piece.to - piece.from;
	}
}

static void follow_run(struct span miss, bool waits)
{
	bool fresh;
	unsigned index = readahead_observe(&model.runs, miss.from, miss.to - miss.from, &fresh);
	const struct run *run = &model.runs.runs[index];
	uint64_t *to = &model.fetched_to[index], length;

	readahead_adapt(&model.runs, index, miss.to - miss.from, waits ? 0 : UINT64_MAX, 8 * MIB);
	for (*to = fresh ? run->next : MAX(*to, run->next);
	     (length = readahead_piece(run, *to,
				       MIN(model.size, readahead_frontier(&model.runs, index))));
	     *to += length)
		fetch((struct span){ *to, *to + length }, IN_SLOT);
}

static void serve(struct span miss)
{
	struct span rest = miss;
	bool waits = model.pages[miss.from / PAGE] == ABSENT ||
		     model.pages[(miss.to - 1) / PAGE] == ABSENT;
	bool planned =
		plan_observe(&model.plan, miss, false, (struct room){ model.room, model.room });

	model.waits += waits;
	fetch_planned();
	while (rest.from < rest.to && model.pages[rest.from / PAGE] != ABSENT)
		rest.from += PAGE;
	if (rest.from < rest.to)
		fetch(rest, STORED);
	if (!planned)
		follow_run(miss, waits);
}

static void touch(uint64_t offset, uint64_t length)
{
	uint64_t first = offset / PAGE, last = (MIN(offset + length, model.size) - 1) / PAGE;

	for (uint64_t page = first, to; page <= last; page++) {
		for (to = page; to <= last && model.pages[to] < STORED;)
			to++;
		if (to > page)
			serve((struct span){ page * PAGE, MIN(to * PAGE, model.size) });
		for (; page <= MIN(to, last); page++) {
			model.used += model.pages[page] != USED ? PAGE : 0;
			model.pages[page] = USED;
		}
		page--;
	}
}

static void replay(const char *name, uint64_t size, uint64_t room, uint64_t latency)
{
	long first, pages, count, distance;
	char path[PATH_MAX];
	FILE *trace;

	snprintf(path, sizeof(path), "%s/%s.trace", getenv("PENSTOCK_TRACES"), name);
	assert_non_null(trace = fopen(path, "r"));
	begin(size, room, latency);
	/* NOLINTNEXTLINE(cert-err34-c): the end of the file is checked */
	while (fscanf(trace, "%ld %ld %ld %ld", &first, &pages, &count, &distance) == 4) {
		for (; count--; first += distance)
			touch(first * TRACE_PAGE, pages * TRACE_PAGE);
	}
	assert_true(feof(trace) && model.used);
	fclose(trace);
	print_message("# %s: %lu waits, %.2f times the bytes, %lu MiB stored\n", name, model.waits,
		      (double)model.fetched / (double)model.used, model.stored / MIB);
}

#define assert_fetched_at_most(percent) \
	assert_in_range(model.fetched, 0, model.used *(percent) / 100)

TEST(a_sample_of_an_lmdb_beyond_memory_takes_two_waits_and_half_again_its_bytes)
{
	if (PAGE != TRACE_PAGE)
		skip();
	replay("lmdb", 404905984, LITTLE, FAR);
	assert_in_range(model.waits, 300, 2 * 300);
	assert_fetched_at_most(150);
}

TEST(duckdb_leaves_a_fifth_of_the_fetched_bytes_unused_at_most)
{
	for (uint64_t latency = LOOPBACK; latency <= FAR; latency += FAR - LOOPBACK) {
		replay("duckdb-parquet", 402712911, PLENTY, latency);
		assert_fetched_at_most(125);
		replay("duckdb-own", 431239168, PLENTY, latency);
		assert_fetched_at_most(125);
	}
}

TEST(fios_backward_copies_become_a_run_whatever_the_memory)
{
	replay("fio-mmap", 64 * MIB, PLENTY, FAR);
	assert_in_range(model.waits, 1, 40);
	assert_fetched_at_most(105);
	replay("fio-mmap", 64 * GIB, GIB, FAR);
	assert_in_range(model.waits, 1, 40);
	assert_fetched_at_most(130);
}

TEST(ranks_that_slice_weights_fetch_each_byte_about_once)
{
	replay("safetensors", 134218472, PLENTY, FAR);
	assert_fetched_at_most(110);
}

TEST(point_queries_buy_a_database_that_fits_and_rent_one_that_does_not)
{
	replay("sqlite", 35672064, PLENTY, FAR);
	assert_in_range(model.waits, 1, 64);
	assert_in_range(model.fetched, model.size, model.size * 11 / 10);
	replay("sqlite", 35672064, 16 * MIB, FAR);
	assert_fetched_at_most(150);
}

PROPERTY(sparse_reads_of_a_huge_file_fetch_nothing_else, 20)
{
	uint64_t length = chance_one_in(2) ? PAGE : 256 * KIB;

	begin(512 * GIB, chance_one_in(2) ? 1024 * GIB : GIB, chance_one_in(2) ? LOOPBACK : FAR);
	for (unsigned i = 0; i < 2000; i++)
		touch(chance_between(0, model.size / length - 1) * length, length);
	assert_fetched_at_most(101);
}

PROPERTY(a_stream_is_left_to_the_runs, 20)
{
	uint64_t length = 32 * PAGE << chance_between(0, 1), streams = chance_between(1, 32);

	begin(2 * GIB, PLENTY, FAR);
	for (uint64_t at = 0; at < GIB / 64; at += length) {
		for (uint64_t stream = 0; stream < streams; stream++)
			touch(stream * (GIB / 32) + stream * stream * 16 * PAGE + at, length);
	}
	assert_int_equal(model.stored, 0);
}

PROPERTY(a_run_of_faults_in_either_direction_waits_seldom, 30)
{
	uint64_t length = chance_between(64, 512) * MIB, start = chance_between(1, 100) * GIB;
	bool down = chance_one_in(2);
	uint64_t step = down && chance_one_in(2) ? 32 * PAGE : PAGE;

	begin(128 * GIB, GIB, FAR);
	for (uint64_t at = 0; at < length; at += step)
		touch(down ? start - at - step : start + at, step);
	assert_in_range(model.waits, 1, 12 + length / (16 * MIB));
	assert_in_range(model.fetched, length, length + 17 * MIB);
}

PROPERTY(a_stride_is_foretold_in_either_direction, 50)
{
	int64_t distance =
		(int64_t)chance_between(32 * PAGE, 8 * MIB) * (chance_one_in(2) ? 1 : -1);
	uint64_t length = chance_between(1, 8) * PAGE;

	begin(64 * GIB, GIB, FAR);
	for (int64_t i = 0; i < 2000; i++)
		touch(32 * GIB + i * distance, length);
	assert_in_range(model.waits, 1, 200);
	assert_in_range(model.fetched, 0, 2200 * (length + 6 * PAGE));
}

PROPERTY(records_of_any_size_are_learnt_and_then_forgotten, 30)
{
	uint64_t pages = chance_between(8, 200), fetched;

	begin(256 * GIB, GIB, FAR);
	for (unsigned record = 0; record < 500; record++) {
		uint64_t first = chance_between(0, model.size / PAGE - pages);

		for (uint64_t page = first; page < first + pages; page++)
			touch(page * PAGE, PAGE);
	}
	assert_in_range(model.waits, 1, 2 * 500);
	assert_fetched_at_most(150);

	fetched = model.fetched;
	for (unsigned i = 0; i < 2000; i++)
		touch(chance_between(0, model.size - 1), 1);
	assert_in_range(model.fetched - fetched, 0, (2000 + 30 * pages) * PAGE);
}

PROPERTY(any_order_over_a_file_that_fits_ends_in_one_purchase, 30)
{
	begin(chance_between(16 * MIB, 256 * MIB), PLENTY, chance_one_in(2) ? LOOPBACK : FAR);
	for (uint64_t i = 0; i < model.size / PAGE; i++)
		touch(chance_between(0, model.size - 1), 1);
	assert_in_range(model.waits, 1, 32 + model.size / (512 * KIB));
	assert_in_range(model.fetched, model.size, model.size * 11 / 10);
}

static uint64_t misses_until_bought(void)
{
	uint64_t waits = model.waits;

	do
		touch(chance_between(0, model.size - 1), 1);
	while (!model.plan.buying);
	return model.waits - waits;
}

TEST(a_purchase_that_is_evicted_makes_the_next_one_dearer)
{
	uint64_t first;

	begin(GIB, PLENTY, FAR);
	first = misses_until_bought();
	memset(model.pages, ABSENT, model.size / PAGE);
	touch(0, 1);
	assert_false(model.plan.buying);
	assert_in_range(misses_until_bought(), 3 * first, 5 * first);
}

TEST(a_purchase_over_a_slow_link_is_broken_off)
{
	struct span piece;

	begin(GIB, PLENTY, FAR);
	plan_note_latency(&model.plan, FAR);
	for (uint64_t i = 1; !model.plan.buying; i++)
		plan_observe(&model.plan,
			     (struct span){ i * i * 16 * PAGE, (i * i * 16 + 1) * PAGE }, false,
			     (struct room){ PLENTY, PLENTY });
	plan_note_rate(&model.plan, GIB, SECOND);
	assert_true(plan_peek(&model.plan, &piece));
	plan_note_rate(&model.plan, 100 * MIB, SECOND);
	assert_false(plan_peek(&model.plan, &piece));
	end();
}
