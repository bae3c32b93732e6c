/* Asks systemd through busctl, which comes with it. Users' own scopes would end at their logout. */
#include "client/cli/scope.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/cgroup.h"
#include "proto/base/clock.h"
#include "proto/base/log.h"
#include "proto/base/sysfs.h"

#define MOVE_PATIENCE (10 * SECOND)
#define MOVE_PAUSE (2 * MILLISECOND)

/* In a PID namespace that is not systemd's, our number would mean somebody else to it. */
bool scope_is_anothers(void)
{
	const char *started = getenv("SYSTEMD_EXEC_PID");
	long pid = started ? strtol(started, NULL, 10) : -1;
	char first[16], parent[16];
	bool is_helper = sysfs_text(parent, sizeof(parent), "/proc/%d/comm", getppid()) &&
			 !strcmp(parent, "mount");

	return !geteuid() && !access("/run/systemd/system", F_OK) &&
	       sysfs_text(first, sizeof(first), "/proc/1/comm") && !strcmp(first, "systemd") &&
	       pid != getpid() && !(is_helper && pid == getppid());
}

static bool succeeds(const char *const *command)
{
	posix_spawn_file_actions_t actions;
	int status = -1;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	if (!posix_spawnp(&child, command[0], &actions, NULL, (char **)command, environ))
		waitpid(child, &status, 0);
	posix_spawn_file_actions_destroy(&actions);
	return !status;
}

/* From version 253 on, systemd stops a scope in which the OOM killer has struck, unless told. */
static bool start_scope(const char *name, bool with_policy)
{
	double limit = cgroup_memory_limit();
	char pid[16], memory[24];
	/* clang-format off */
	const char *command[] = {
		"busctl", "call", "--quiet", "--timeout=10", "--", "org.freedesktop.systemd1",
		"/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit",
		"ssa(sv)a(sa(sv))", name, "fail", with_policy ? "5" : "4",
		"PIDs", "au", "1", pid,
		"Description", "s", "Penstock mount",
		"MemoryMax", "t", memory,
		"CollectMode", "s", "inactive-or-failed",
		with_policy ? "OOMPolicy" : "0", with_policy ? "s" : NULL, "continue", "0", NULL,
	};
	/* clang-format on */

	sprintf(pid, "%d", getpid());
	sprintf(memory, "%llu", isinf(limit) ? ULLONG_MAX : (unsigned long long)limit);
	return succeeds(command);
}

static bool is_in(const char *name)
{
	char groups[4 * PATH_MAX];

	return sysfs_text(groups, sizeof(groups), "/proc/self/cgroup") && strstr(groups, name);
}

void scope_enter_own(void)
{
	uint64_t now = clock_now();
	char name[64];

	sprintf(name, "penstock-%llx.scope", (unsigned long long)now);
	if (start_scope(name, true) || start_scope(name, false)) {
		while (!is_in(name) && clock_now() < now + MOVE_PATIENCE)
			usleep(MOVE_PAUSE / MICROSECOND);
	}
	if (!is_in(name))
		log_line("systemd gives the mount no scope, so it ends with its caller's cgroup");
}
