/* The cores that workers get, on made-up machines. */
#include "server/placement.h"

#include "tests/unit/unit.h"

static int in_halves(int cpu)
{
	return cpu / 8;
}

static int interleaved(int cpu)
{
	return cpu % 2;
}

/* @mask has a bit for each allowed core. Returns the cores of the first six workers. */
static const char *cores(uint64_t mask, int (*node_of)(int cpu), unsigned nic_count,
			 const int *nics)
{
	static char text[64];
	cpu_set_t allowed;
	char *end = text;

	CPU_ZERO(&allowed);
	for (int cpu = 0; cpu < 64; cpu++) {
		if (mask >> cpu & 1)
			CPU_SET(cpu, &allowed);
	}
	for (unsigned worker = 0; worker < 6; worker++)
		end += sprintf(end, " %d",
			       placement_core(&allowed, nics, nic_count, node_of, worker));
	return text + 1;
}

TEST(without_a_nic_workers_go_from_the_top_down)
{
	assert_string_equal(cores(0xffff, in_halves, 0, NULL), "15 14 13 12 11 10");
	assert_string_equal(cores(0xffff, in_halves, 1, (int[]){ -1 }), "15 14 13 12 11 10");
}

TEST(workers_stay_on_the_node_of_the_nic)
{
	assert_string_equal(cores(0xffff, in_halves, 1, (int[]){ 0 }), "7 6 5 4 3 2");
	assert_string_equal(cores(0xffff, interleaved, 1, (int[]){ 1 }), "15 13 11 9 7 5");
}

TEST(nics_take_turns)
{
	assert_string_equal(cores(0xffff, in_halves, 2, (int[]){ 0, 1 }), "7 15 6 14 5 13");
	assert_string_equal(cores(0xffff, in_halves, 3, (int[]){ 0, 0, 1 }), "7 6 15 5 4 14");
}

TEST(the_cpuset_comes_before_the_node)
{
	assert_string_equal(cores(0x7e00, in_halves, 1, (int[]){ 0 }), "14 13 12 11 10 9");
	assert_string_equal(cores(0x4, in_halves, 2, (int[]){ 0, 1 }), "2 2 2 2 2 2");
}

PROPERTY(no_two_workers_share_a_core_while_one_is_free, 500)
{
	unsigned nic_count = chance_between(0, 4);
	cpu_set_t allowed, used;
	int nics[4];

	CPU_ZERO(&allowed);
	CPU_ZERO(&used);
	for (uint64_t count = chance_between(1, 24); count; count--)
		CPU_SET(chance_between(0, 23), &allowed);
	for (unsigned i = 0; i < nic_count; i++)
		nics[i] = (int)chance_between(0, 3) - 1;
	for (int worker = 0; worker < CPU_COUNT(&allowed); worker++)
		CPU_SET(placement_core(&allowed, nics, nic_count, in_halves, worker), &used);
	assert_true(CPU_EQUAL(&used, &allowed));
}
