/* The size of a mount, on machines that are made up. */
#include "client/cache/sizing.h"

#include "proto/base/arena.h"
#include "tests/unit/unit.h"

#define NODE_CORES 32

/* 128 cores in four nodes. Its NICs are dealt over so many of those, from the second on. */
static struct host host_with(unsigned rails, enum link_kind kind, unsigned gbits, unsigned nodes)
{
	struct host host = { .rail_count = rails,
			     .cores = 4 * NODE_CORES,
			     .memory = 1024 * GIB,
			     .memlock = SIZE_MAX };

	for (unsigned i = 0; i < rails; i++) {
		unsigned node = 1 + i % nodes;

		host.rails[i] = (struct host_rail){ kind, 1000 * gbits, (int)node };
		for (unsigned core = 0; core < NODE_CORES; core++)
			CPU_SET(node * NODE_CORES + core, &host.rails[i].near);
	}
	return host;
}

static struct sizing choose(const struct host *host, const char *list)
{
	struct failure failure;
	struct options options;
	struct sizing sizing;

	options_init(&options);
	assert_int_equal(options_parse(&options, list, &failure), 0);
	sizing = sizing_choose(&options, host);
	options_destroy(&options);
	return sizing;
}

static void assert_size(struct sizing sizing, unsigned depth, size_t memory, unsigned threads)
{
	assert_int_equal(sizing.depth, depth);
	assert_int_equal(sizing.memory, memory);
	assert_int_equal(sizing.threads, threads);
}

TEST(eight_rails_of_400_gbit)
{
	struct host host = host_with(8, LINK_RDMA, 400, 2);
	struct sizing sizing = choose(&host, "");

	assert_size(sizing, 1024, 2 * GIB, 32);
	assert_int_equal(sizing.spread, 4);
	assert_int_equal(sizing.window, 256);
	assert_int_equal(sizing.nodes, 1 << 1 | 1 << 2);
	assert_int_equal(CPU_COUNT(&sizing.cpus), 2 * NODE_CORES);
	assert_true(CPU_ISSET(NODE_CORES, &sizing.cpus) && !CPU_ISSET(0, &sizing.cpus));
	assert_null(sizing.held_by);
}

TEST(one_rail)
{
	static const struct {
		enum link_kind kind;
		unsigned gbits, depth, threads, spread, cores;
	} cases[] = {
		{ LINK_RDMA, 0, 64, 8, 1, 0 },     { LINK_TCP, 25, 64, 8, 1, 0 },
		{ LINK_RDMA, 100, 64, 8, 1, 32 },  { LINK_TCP, 100, 64, 8, 5, 32 },
		{ LINK_RDMA, 200, 96, 8, 2, 32 },  { LINK_RDMA, 400, 192, 16, 4, 32 },
		{ LINK_TCP, 400, 192, 32, 8, 32 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct host host = host_with(1, cases[i].kind, cases[i].gbits, 1);
		struct sizing sizing = choose(&host, "");

		assert_size(sizing, cases[i].depth, 2 * MIB * cases[i].depth, cases[i].threads);
		assert_int_equal(sizing.spread, cases[i].spread);
		assert_int_equal(sizing.nodes, 1 << 1);
		assert_int_equal(CPU_COUNT(&sizing.cpus), cases[i].cores);
	}
}

TEST(what_is_given_wins)
{
	struct host host = host_with(8, LINK_RDMA, 400, 2);
	struct options options;
	struct sizing pinned;

	options_init(&options);
	for (unsigned core = 0; core < 3; core++)
		CPU_SET(core, &options.cpus);
	pinned = sizing_choose(&options, &host);
	assert_size(choose(&host, "DEPTH=64"), 64, 128 * MIB, 32);
	assert_size(choose(&host, "memory=512M"), 256, 512 * MIB, 32);
	assert_size(choose(&host, "memory=8M,threads=3"), 64, 8 * MIB, 3);
	assert_size(choose(&host, "depth=5,memory=8G,threads=64"), 5, 8 * GIB, 64);
	assert_int_equal(choose(&host, "threads=2").spread, 2);
	assert_int_equal(pinned.threads, 3);
	assert_int_equal(CPU_COUNT(&pinned.cpus), 0);
}

TEST(a_small_container_gets_a_small_mount)
{
	struct host host = host_with(8, LINK_RDMA, 400, 2);

	host.cores = 6;
	host.memory = 4 * GIB;
	assert_size(choose(&host, ""), 192, 384 * MIB, 3);
	assert_string_equal(choose(&host, "").held_by, "the size of the memory");
	host.cores = 1;
	host.memory = 512 * MIB;
	assert_size(choose(&host, ""), 64, 128 * MIB, 1);
	host.memory = 128 * MIB;
	assert_size(choose(&host, ""), 64, 32 * MIB, 1);
	assert_size(choose(&host, "depth=256"), 256, 32 * MIB, 1);
	assert_size(choose(&host, "memory=64M"), 64, 64 * MIB, 1);
}

TEST(threads_stay_free_where_the_cores_near_the_nics_would_not_do)
{
	struct host host = host_with(2, LINK_RDMA, 400, 1);
	struct sizing sizing = choose(&host, "threads=33");

	assert_int_equal(CPU_COUNT(&sizing.cpus), 0);
	host.rails[1].node = NUMA_NODE_ANY;
	sizing = choose(&host, "");
	assert_int_equal(CPU_COUNT(&sizing.cpus), 0);
}

PROPERTY(no_speed_asks_for_more_than_may_be_locked_unless_a_slow_rail_would, 300)
{
	struct host host = host_with(chance_between(1, 8), LINK_RDMA, chance_between(0, 800), 2);
	struct sizing sizing;

	host.memlock = 8 * MIB + chance_scale(32 * GIB);
	host.cores = chance_between(1, 256);
	sizing = choose(&host, "");
	if (client_pinned_size(host.rail_count, sizing.threads, sizing.window, sizing.memory) <=
	    host.memlock)
		return;
	assert_size(sizing, 64, 128 * MIB, MAX(MIN(host.cores / 2, 8), 1));
	assert_int_equal(sizing.window, 256);
	assert_true(!sizing.speed || sizing.held_by);
}

PROPERTY(the_windows_and_blocks_carry_a_thousand_small_reads_of_one_export, 300)
{
	struct host host =
		host_with(chance_between(1, 8), chance_one_in(2), chance_between(0, 800), 2);
	struct sizing sizing;
	unsigned per_block;

	host.cores = chance_between(1, 256);
	sizing = choose(&host, "");
	per_block = sizing_reads_per_block(&sizing);
	assert_in_range(sizing.window, LINK_WINDOW_MIN, LINK_WINDOW_MAX);
	assert_true((sizing.window - 8) * 2 / 3 * sizing.threads * host.rail_count >= 1000);
	/* Each worker may have a block with only one of them. */
	assert_true((sizing.depth - sizing.threads) * per_block + sizing.threads >= 1000);
}
