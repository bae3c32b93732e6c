/* Lists of -o options, and through them each kind of setting. */
#include "client/remote/options.h"

#include "proto/link/link.h"
#include "tests/unit/unit.h"

static struct options options;
static struct failure failure;

static int parse(const char *list)
{
	options_destroy(&options);
	options_init(&options);
	return options_parse(&options, list, &failure);
}

TEST(values_are_read_as_people_write_them)
{
	static const struct {
		const char *list;
		const uint64_t *field;
		uint64_t value;
	} cases[] = {
		{ "", &options.depth, 64 },
		{ "", &options.timeout, 900 * SECOND },
		{ "depth=1", &options.depth, 1 },
		{ "depth=1024", &options.depth, 1024 },
		{ "depth=010", &options.depth, 10 },
		{ "DEPTH=3", &options.depth, 3 },
		{ "depth=2,depth=5", &options.depth, 5 },
		{ " ,, depth=7 , ro,", &options.depth, 7 },
		{ "defaults,_netdev,nofail,x-systemd.automount,comment=a,depth=9", &options.depth,
		  9 },
		{ "readahead=0", &options.readahead, 0 },
		{ "readahead=4097", &options.readahead, 4097 },
		{ "readahead=64k", &options.readahead, 64 * KIB },
		{ "memory=1.5G", &options.memory, 1536 * MIB },
		{ "memory=2MiB", &options.memory, 2 * MIB },
		{ "memory=64 mb", &options.memory, 64 * MIB },
		{ "memory=32G", &options.memory, 32 * GIB },
		{ "timeout=0", &options.timeout, 0 },
		{ "timeout=2.5s", &options.timeout, 2500 * MILLISECOND },
		{ "mode=640", &options.mode, 0640 },
		{ "mode=0777", &options.mode, 0777 },
		{ "uid=4294967294", &options.uid, UINT32_MAX - 1 },
		{ "transport=tcp", &options.transport, TRANSPORT_TCP },
		{ "transport=RDMA", &options.transport, TRANSPORT_RDMA },
		{ "cache=none", &options.cache, CACHE_NONE },
		{ "cache=always", &options.cache, CACHE_ALWAYS },
		{ "checksum=on", &options.checksum, CHECKSUM_ON },
		{ "checksum=off", &options.checksum, CHECKSUM_OFF },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (parse(cases[i].list))
			fail_msg("%s: %s", cases[i].list, failure.text);
		assert_int_equal(*cases[i].field, cases[i].value);
	}
}

TEST(bad_values_get_their_remedy)
{
	static const char *const cases[][2] = {
		{ "depth=0", "from 1 to 1024" },
		{ "depth=1025", "from 1 to 1024" },
		{ "depth=-1", "whole number" },
		{ "depth=+1", "whole number" },
		{ "depth=0x10", "whole number" },
		{ "depth=1.5", "whole number" },
		{ "depth=18446744073709551617", "whole number" },
		{ "depth", "needs a value" },
		{ "depth=", "needs a value" },
		{ "immutable=no", "takes no value" },
		{ "memory=1M", "from 2M to 32G" },
		{ "memory=99999999T", "from 2M to 32G" },
		{ "memory=64MM", "such as 64M" },
		{ "readahead=1e3", "such as 64M" },
		{ "timeout=nan", "seconds" },
		{ "timeout=5m", "seconds" },
		{ "mode=8", "octal" },
		{ "mode=4755", "octal" },
		{ "uid=4294967295", "whole number" },
		{ "transport=tc", "auto|rdma|tcp" },
		{ "transport=rdma|tcp", "auto|rdma|tcp" },
		{ "cpus=1-0", "such as" },
		{ "cpus=0-", "such as" },
		{ "cpus=0-18446744073709551615", "such as" },
		{ "dept=1", "unknown option 'dept'" },
		{ "=1", "unknown option" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (parse(cases[i][0]) != -EINVAL)
			fail_msg("%s was accepted", cases[i][0]);
		assert_contains(failure.text, cases[i][1]);
	}
}

TEST(a_comma_may_be_part_of_a_value)
{
	int cpu = sched_getcpu();
	char list[64];

	assert_int_equal(parse("key=/a\\,b=c\\\\,immutable"), 0);
	assert_string_equal(options.key, "/a,b=c\\");
	assert_true(options.immutable);

	snprintf(list, sizeof(list), "cpus=%d,%d-%d,depth=2", cpu, cpu, cpu);
	assert_int_equal(parse(list), 0);
	assert_true(CPU_ISSET(cpu, &options.cpus));
	assert_int_equal(CPU_COUNT(&options.cpus), 1);
	assert_int_equal(options.depth, 2);
}

TEST(rails_add_up_to_a_limit)
{
	assert_int_equal(parse("rail=a,rail=b@c"), 0);
	assert_int_equal(options.rails.count, 2);
	assert_string_equal(options.rails.items[1], "b@c");
	while (options.rails.count < SETTING_TEXTS_MAX)
		assert_int_equal(options_parse(&options, "rail=more", &failure), 0);
	assert_int_equal(options_parse(&options, "rail=more", &failure), -EINVAL);
	assert_contains(failure.text, "16 times at most");
}
