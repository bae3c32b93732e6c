/* Identities. */
#include "server/export/identity.h"

#include <sys/resource.h>
#include <sys/sysmacros.h>

#include "tests/unit/unit.h"

TEST(running_out_of_descriptors_is_an_error_and_not_another_drive)
{
	const dev_t drive = makedev(7, 99999);
	struct evidence usual = {}, starved = {};
	struct rlimit limit;

	identity_add_block_device(&usual, drive);
	assert_int_equal(usual.error, 0);

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }), 0);
	identity_add_block_device(&starved, drive);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_int_equal(starved.error, -EMFILE);
}
