/*
 * The kernel ends a connection when its last descriptor closes. But a thread that stores or drops
 * pages waits for them unkillably, and so keeps the descriptors of a process that was killed:
 *
 *	reader:  locks a page, sends READ ............ waits for ever
 *	worker:                  killed
 *	pool:    fuse_notify_store() waits for that page
 *
 * An abort fails that READ, which lets the thread go, and readers get ENOTCONN as after any death.
 */
#include "client/fuse/sentinel.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/mount.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CONTROL_FOLDER "/sys/fs/fuse/connections"
#define KERNEL_MINOR_BITS 20

/* Root's own instance is attached nowhere, so it needs none to be mounted and keeps none busy. */
static int open_control_folder(void)
{
	int context = (int)syscall(SYS_fsopen, "fusectl", FSOPEN_CLOEXEC), folder = -1;

	if (context >= 0 && !syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		folder = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
	if (context >= 0)
		close(context);
	return folder >= 0 ? folder : open(CONTROL_FOLDER, O_PATH | O_CLOEXEC);
}

static int open_abort_file(const char *directory)
{
	int folder = open_control_folder(), file = -1;
	struct statx status;
	char name[32];

	if (folder < 0)
		return -1;
	/* This must not send a request: nobody answers them yet. */
	if (!statx(AT_FDCWD, directory, AT_STATX_DONT_SYNC, 0, &status)) {
		snprintf(name, sizeof(name), "%u/abort",
			 status.stx_dev_major << KERNEL_MINOR_BITS | status.stx_dev_minor);
		file = openat(folder, name, O_WRONLY | O_CLOEXEC);
	}
	close(folder);
	return file;
}

/* The signal comes when the thread that forked has ended, whatever the others wait for. */
static _Noreturn void stand_guard(int abort_file, pid_t parent)
{
	sigset_t all, death;
	siginfo_t signal = {};

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	sigemptyset(&death);
	sigaddset(&death, SIGUSR1);
	dup2(abort_file, 0);
	closefrom(1);
	prctl(PR_SET_NAME, "sentinel");
	prctl(PR_SET_PDEATHSIG, SIGUSR1);
	while (signal.si_pid != parent && getppid() == parent)
		sigwaitinfo(&death, &signal);
	_exit(write(0, "1", 1) != 1);
}

pid_t sentinel_start(const char *directory)
{
	int abort_file = open_abort_file(directory);
	pid_t parent = getpid(), child;

	if (abort_file < 0)
		return 0;
	child = fork();
	if (!child)
		stand_guard(abort_file, parent);
	close(abort_file);
	return child < 0 ? 0 : child;
}

void sentinel_stop(pid_t sentinel)
{
	if (sentinel && !kill(sentinel, SIGKILL))
		waitpid(sentinel, NULL, 0);
}
