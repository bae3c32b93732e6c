/* Telling from /proc/PID/status whether a waiting reader is being killed. */
#include "client/fs/watchdog.h"

#include <signal.h>

#include "proto/base/sysfs.h"
#include "tests/unit/unit.h"

#define BIT(signal) (1ULL << ((signal)-1))

struct thread {
	unsigned long long own, shared, blocked, ignored, caught;
	int parent, tracer;
	bool without_memory;
	const char *name;
};

static bool dies(struct thread thread)
{
	char status[512];

	snprintf(status, sizeof(status),
		 "Name:\t%s\nState:\tD (disk sleep)\nPPid:\t%d\nTracerPid:\t%d\n%sSigQ:\t1/63\n"
		 "SigPnd:\t%016llx\nShdPnd:\t%016llx\nSigBlk:\t%016llx\nSigIgn:\t%016llx\n"
		 "SigCgt:\t%016llx\nCapInh:\t0000000000000000",
		 thread.name ?: "cat", thread.parent ?: 100, thread.tracer,
		 thread.without_memory ? "" : "VmSize:\t    5480 kB\n", thread.own, thread.shared,
		 thread.blocked, thread.ignored, thread.caught);
	return status_shows_death(status);
}

TEST(a_fatal_signal_is_death)
{
	assert_true(dies((struct thread){ .own = BIT(SIGKILL) }));
	assert_true(dies((struct thread){ .shared = BIT(SIGTERM), .caught = BIT(SIGINT) }));
	assert_true(dies((struct thread){ .shared = BIT(SIGQUIT) | BIT(SIGCHLD) }));
	assert_true(dies((struct thread){ .shared = BIT(64) }));
}

TEST(a_signal_that_the_reader_survives_is_not)
{
	static const int harmless[] = { SIGCHLD, SIGCONT, SIGURG,  SIGWINCH,
					SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU };

	assert_false(dies((struct thread){}));
	assert_false(dies((struct thread){ .shared = BIT(SIGINT), .caught = BIT(SIGINT) }));
	assert_false(dies((struct thread){ .shared = BIT(SIGINT), .blocked = BIT(SIGINT) }));
	assert_false(dies((struct thread){ .own = BIT(SIGHUP), .ignored = BIT(SIGHUP) }));
	for (size_t i = 0; i < ARRAY_SIZE(harmless); i++)
		assert_false(dies((struct thread){ .shared = BIT(harmless[i]) }));
}

TEST(under_a_debugger_only_sigkill_is_sure)
{
	assert_false(dies((struct thread){ .shared = BIT(SIGTERM), .tracer = 7 }));
	assert_true(dies((struct thread){ .own = BIT(SIGKILL), .tracer = 7 }));
}

TEST(an_exiting_process_is_dead_but_a_kernel_thread_is_not)
{
	assert_true(dies((struct thread){ .without_memory = true }));
	assert_false(dies((struct thread){ .without_memory = true, .parent = 2 }));
}

TEST(a_name_cannot_pose_as_a_field)
{
	assert_false(dies((struct thread){ .name = "SigPnd:\t100" }));
}

TEST(this_kernel_writes_what_the_parser_expects)
{
	static char status[64 * KIB];

	assert_true(sysfs_text(status, sizeof(status), "/proc/self/status"));
	assert_false(status_shows_death(status));
	assert_contains(status, "\nShdPnd:\t0000000000000000\n");
	strstr(status, "\nSigBlk:")[-3] = '1'; /* SIGKILL, in the line before */
	assert_true(status_shows_death(status));
}
