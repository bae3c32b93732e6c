/* The cores and the connections that workers get, on made-up machines. */
#include "server/seating.h"

#include "tests/unit/unit.h"

#define NIC(node, gigabits) ((struct nic){ node, 1000 * (gigabits), .up = true })
#define NICS(...) (struct nic[]){ __VA_ARGS__ }, ARRAY_SIZE(((struct nic[]){ __VA_ARGS__ }))

static struct seating seating;
static unsigned connections[WORKERS_MAX];

static int in_eights(int cpu)
{
	return cpu / 8;
}

/* @mask has a bit for each allowed core. */
static void start(uint64_t mask, unsigned workers, const struct nic *nics, size_t nic_count)
{
	seating = (struct seating){ .node_of = in_eights };
	memset(connections, 0, sizeof(connections));
	for (int cpu = 0; cpu < 64; cpu++) {
		if (mask >> cpu & 1)
			CPU_SET(cpu, &seating.allowed);
	}
	while (nic_count)
		seating_count_nic(&seating, nics[--nic_count]);
	while (workers--)
		seating_add(&seating, seating_next_core(&seating));
}

/* Eight NICs on four nodes, and a wildcard to listen on. */
static void start_large_host(void)
{
	start(0xffffffff, 8,
	      NICS(NIC(0, 400), NIC(0, 400), NIC(1, 400), NIC(1, 400), NIC(2, 400), NIC(2, 400),
		   NIC(3, 400), NIC(3, 400)));
	seating_forget_nics(&seating);
}

static void arrive(struct nic nic, unsigned count)
{
	while (count--)
		connections[seating_choose(&seating, nic.numa_node, nic.speed, connections)]++;
}

static const char *cores(void)
{
	static char text[256];
	char *end = text;

	for (unsigned i = 0; i < seating.count; i++)
		end += sprintf(end, " %d", seating.seats[i].cpu);
	return text + 1;
}

/* For each of four nodes, its workers and their connections. */
static const char *nodes(void)
{
	unsigned workers[4] = {}, served[4] = {};
	static char text[64];
	char *end = text;

	for (unsigned i = 0; i < seating.count; i++) {
		workers[seating.seats[i].node]++;
		served[seating.seats[i].node] += connections[i];
	}
	for (unsigned node = 0; node < 4; node++)
		end += sprintf(end, " %u:%u", workers[node], served[node]);
	return text + 1;
}

TEST(without_a_nic_workers_go_from_the_top_down)
{
	start(0xffff, 4, NULL, 0);
	assert_string_equal(cores(), "15 14 13 12");
	start(0xffff, 4, NICS(NIC(NUMA_NODE_ANY, 100)));
	assert_string_equal(cores(), "15 14 13 12");
}

TEST(nics_that_are_down_or_virtual_get_no_share)
{
	start(0xffffff, 4, NICS(NIC(0, 0), { 1, 400000 }, { 2, 400000, true, .virtual = true }));
	assert_string_equal(cores(), "7 6 5 4");
}

TEST(nodes_share_by_the_speed_of_their_nics)
{
	start(0xffffffff, 8, NICS(NIC(0, 100), NIC(1, 100), NIC(1, 200), NIC(2, 1)));
	assert_string_equal(nodes(), "2:0 6:0 0:0 0:0");
}

TEST(the_cpuset_comes_before_the_node)
{
	start(0x7e01, 4, NICS(NIC(0, 100)));
	assert_string_equal(cores(), "0 14 13 12");
	start(0x6, 5, NICS(NIC(0, 100), NIC(1, 100)));
	assert_string_equal(cores(), "2 1 2 1 2");
}

TEST(the_one_nic_of_eight_that_has_clients_gets_all_workers)
{
	start_large_host();
	assert_string_equal(nodes(), "2:0 2:0 2:0 2:0");
	arrive(NIC(1, 200), 2);
	assert_string_equal(nodes(), "2:0 2:2 2:0 2:0");
	arrive(NIC(1, 200), 998);
	assert_string_equal(nodes(), "0:0 8:1000 0:0 0:0");
}

TEST(two_rails_get_half_each)
{
	start_large_host();
	for (int thread = 0; thread < 8; thread++) {
		arrive(NIC(0, 400), 1);
		arrive(NIC(3, 400), 1);
	}
	assert_string_equal(nodes(), "4:8 0:0 0:0 4:8");
}

TEST(a_named_nic_keeps_its_share_until_its_clients_come)
{
	start(0xffffffff, 8, NICS(NIC(0, 400), NIC(3, 400)));
	arrive(NIC(0, 400), 100);
	assert_string_equal(nodes(), "4:100 0:0 0:0 4:0");
}

TEST(a_slow_nic_takes_no_worker_from_a_fast_one)
{
	start(0xffffffff, 8, NICS(NIC(1, 400)));
	arrive(NIC(0, 10), 8);
	assert_string_equal(nodes(), "0:0 8:8 0:0 0:0");
}

TEST(a_late_nic_is_served_from_afar_until_workers_fall_idle)
{
	start_large_host();
	arrive(NIC(0, 400), 8);
	arrive(NIC(3, 400), 8);
	assert_string_equal(nodes(), "8:16 0:0 0:0 0:0");
	for (unsigned i = 0; i < 8; i++)
		assert_int_equal(connections[i], 2);
	memset(connections, 0, sizeof(connections));
	arrive(NIC(3, 400), 8);
	assert_string_equal(nodes(), "4:0 0:0 0:0 4:8");
}

PROPERTY(only_idle_workers_move_and_only_to_free_cores_and_not_for_ever, 200)
{
	uint64_t mask = chance_between(1, UINT32_MAX);
	unsigned workers = chance_between(1, __builtin_popcountll(mask)), moves = 0;
	struct nic nics[4];

	for (unsigned i = 0; i < 4; i++)
		nics[i] = NIC((int)chance_between(0, 4) - 1, chance_between(0, 400));
	start(mask, workers, nics, chance_between(0, 4));
	for (int step = 0; step < 1000; step++) {
		struct nic nic = nics[chance_between(0, 3)];
		struct seating before = seating;
		uint64_t used = 0;

		for (unsigned i = 0; i < workers; i++)
			connections[i] = chance_between(0, 2);
		assert_in_range(seating_choose(&seating, nic.numa_node, nic.speed, connections), 0,
				workers - 1);
		for (unsigned i = 0; i < workers; i++) {
			bool moved = seating.seats[i].cpu != before.seats[i].cpu;

			assert_true(!moved ||
				    (!connections[i] && seating.seats[i].node == nic.numa_node));
			moves += moved;
			used |= 1ULL << seating.seats[i].cpu;
		}
		assert_int_equal(__builtin_popcountll(used & mask), workers);
	}
	assert_in_range(moves, 0, 4 * workers);
}
