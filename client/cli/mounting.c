/*
 * Waits for the server, and goes to the background, where the first process waits for the result.
 */
#include "client/cli/mounting.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/fuse/mount.h"

#define FIRST_PAUSE (100 * MILLISECOND)
#define LONGEST_PAUSE SECOND

static int readiness_fd = -1;

static void stay(void)
{
	log_release(true);
}

static void detach(void)
{
	int null = open("/dev/null", O_RDWR);

	log_release(true);
	log_flush();
	log_to_syslog("penstock");
	prctl(PR_SET_PDEATHSIG, 0);
	setsid();
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	close(null);
	if (chdir("/") || write(readiness_fd, "", 1) != 1)
		log_line("cannot tell that the mount is ready: %m");
	close(readiness_fd);
}

static int attempt(const char *source, const char *directory, const struct options *options,
		   void (*ready)(void), struct failure *failure)
{
	struct client *client = NULL;
	struct options copy;
	int error;

	log_hold();
	error = options_copy(&copy, options) ? fail(failure, -ENOMEM, "out of memory") : 0;
	error = error ?: client_create(&client, source, &copy, failure);
	error = error ?: mount_run(client, directory, ready, failure);
	log_release(false);
	client_destroy(client);
	options_destroy(&copy);
	return error;
}

/* What is to be expected while the network, the server or its drives are still coming up. */
static bool may_pass(int error)
{
	static const int passing[] = { EADDRNOTAVAIL, ECONNREFUSED, ECONNRESET, EHOSTDOWN,
				       EHOSTUNREACH,  EIO,          ENETDOWN,   ENETUNREACH,
				       ENODEV,        EPIPE,        ESHUTDOWN,  ETIMEDOUT,
				       EUSERS };

	for (size_t i = 0; i < ARRAY_SIZE(passing); i++) {
		if (error == -passing[i])
			return true;
	}
	return false;
}

static int persist(const char *source, const char *directory, const struct options *options,
		   void (*ready)(void), struct failure *failure)
{
	uint64_t deadline = clock_now() + options->wait;
	int error = log_never_wait(failure);

	if (error)
		return error;
	for (uint64_t pause = FIRST_PAUSE;; pause = MIN(2 * pause, LONGEST_PAUSE)) {
		error = attempt(source, directory, options, ready, failure);
		if (!may_pass(error) || clock_now() >= deadline)
			return error;
		if (pause == FIRST_PAUSE)
			log_line("waiting up to %g s: %s", (double)options->wait / SECOND,
				 failure->text);
		usleep(pause / MICROSECOND);
	}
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
		 bool foreground, struct failure *failure)
{
	int ends[2], fd;
	pid_t child;

	if (foreground)
		return persist(source, directory, options, stay, failure);
	/* The standard descriptors get replaced, so none of ours may take a closed one's number. */
	while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		;
	close(fd);
	/* First of all, since a child can use neither its parent's threads nor its RDMA objects. */
	if (pipe2(ends, O_CLOEXEC) || (child = fork()) < 0)
		return fail(failure, -errno, "cannot go to the background: %m; use -f");
	close(ends[child ? 1 : 0]);
	if (child)
		return await_child(child, ends[0], failure);
	readiness_fd = ends[1];
	/* Whoever gives up on the first process does not want a mount to appear later. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return persist(source, directory, options, detach, failure);
}
