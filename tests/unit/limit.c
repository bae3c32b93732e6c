/* What a server allows itself, on machines that are made up. */
#include "server/limit.h"

#include "tests/unit/unit.h"

#define SERVICE_FILES 524288

TEST(a_large_server_admits_a_thousand_mounts_on_fast_rails)
{
	assert_true(limits_choose(SERVICE_FILES, 128 * GIB).connections >= 1000 * 32);
}

TEST(few_files_or_little_memory_mean_fewer_connections)
{
	assert_int_equal(limits_choose(1000, 128 * GIB).connections, 200);
	assert_int_equal(limits_choose(SERVICE_FILES, 32 * GIB).connections, 8192);
	assert_int_equal(limits_choose(SERVICE_FILES, GIB).connections, 4096);
}
