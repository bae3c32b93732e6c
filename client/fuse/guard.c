/* A thread waits for the keeper's seat, and a handler cuts a crash short. */
#include "client/fuse/guard.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/fuse/role.h"
#include "client/fuse/seats.h"
#include "proto/base/cpus.h"

#define PAUSE_PER_FAILURE (100 * MILLISECOND)
#define FAILURES_COUNTED 100

static struct holdings guarded; /* a copy, since the thread may outlast its caller */

static void *replace_keepers(void *argument)
{
	const struct holdings *holdings = argument;
	struct failure failure;
	unsigned failures = 0;
	pid_t keeper = 0;

	for (seats_await_no_keeper(holdings); !holdings->estate->ending;
	     seats_await_no_keeper(holdings)) {
		if (keeper)
			waitpid(keeper, NULL, 0);
		if (!failures)
			log_line("the keeper has died; starting another");
		if (!role_start(OWN_PROGRAM, ROLE_KEEP, holdings, NULL, &keeper, &failure)) {
			failures = 0;
			continue;
		}
		failures = MIN(failures + 1, FAILURES_COUNTED);
		if (failures > 1)
			log_unless_repeated("the mount has no keeper: %s", failure.text);
		usleep((failures - 1) * PAUSE_PER_FAILURE / MICROSECOND);
	}
	return NULL;
}

/*
 * A core dump keeps the helm until it is written, and coredump_wait() does not even begin it while
 * a thread waits for a page. So a copy of this thread dumps the core, and this process ends at
 * once.
 */
static void crashed(int number)
{
	guarded.estate->crashed_by = number;
	if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) > 0)
		kill(getpid(), SIGKILL);
	closefrom(0);
	kill(getpid(), number);
}

static void catch_crashes(void)
{
	static const int crashes[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT };
	const struct sigaction action = { .sa_handler = crashed, .sa_flags = SA_RESETHAND };
	struct sigaction present;

	for (size_t i = 0; i < ARRAY_SIZE(crashes); i++) {
		/* A sanitizer has more to say. */
		if (!sigaction(crashes[i], NULL, &present) && present.sa_handler == SIG_DFL)
			sigaction(crashes[i], &action, NULL);
	}
}

int guard_start(const struct holdings *holdings)
{
	pthread_t thread;

	guarded = *holdings;
	catch_crashes();
	return thread_start(&thread, "guard", CPU_ANY, replace_keepers, &guarded)
		       ?: -pthread_detach(thread);
}
