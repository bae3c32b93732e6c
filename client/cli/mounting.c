/* Goes to the background, where the first process waits for the result. */
#include "client/cli/mounting.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/scope.h"
#include "client/fuse/founder.h"

static int readiness_fd = -1;

static void stay(bool keeper)
{
}

static void detach(bool keeper)
{
	int null = open("/dev/null", O_RDWR);

	log_flush();
	log_to_syslog("penstock");
	prctl(PR_SET_PDEATHSIG, 0);
	setsid();
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	close(null);
	if (chdir("/") || (keeper && write(readiness_fd, "", 1) != 1))
		log_line("cannot tell that the mount is ready: %m");
	close(readiness_fd);
}

static int await_child(pid_t child, int fd, struct failure *failure)
{
	int status = 0;
	char ready;

	if (read(fd, &ready, 1) == 1)
		return 0;
	waitpid(child, &status, 0);
	failure->text[0] = '\0';
	if (WIFSIGNALED(status))
		failure_set(failure, "the mount process died: %s", strsignal(WTERMSIG(status)));
	return -ECHILD;
}

int mounting_run(const char *source, const char *directory, const struct options *options,
		 enum mounting_mode mode, struct failure *failure)
{
	bool foreground = mode == MOUNTING_FOREGROUND;
	struct founding founding = { source, directory, options, !foreground,
				     foreground ? stay : detach };
	bool leaves = mode == MOUNTING_DAEMON && scope_is_anothers();
	int ends[2], fd;
	pid_t child;

	/* The standard descriptors get replaced, so none of ours may take a closed one's number. */
	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		;
	close(fd);
	fflush(NULL);
	if (foreground)
		return founder_run(&founding, failure);
	/* First of all, since a child can use neither its parent's threads nor its RDMA objects. */
	if (pipe2(ends, O_CLOEXEC) || (child = fork()) < 0)
		return fail(failure, -errno, "cannot go to the background: %m; use -f");
	close(ends[child ? 1 : 0]);
	if (child)
		return await_child(child, ends[0], failure);
	readiness_fd = ends[1];
	/* Whoever gives up on the first process does not want a mount to appear later. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (leaves)
		scope_enter_own();
	return founder_run(&founding, failure);
}
