/* penstock mount. In the background, the first process waits to hear how mounting went. */
#include "client/mount/mount.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/command.h"

struct flags {
	bool foreground;
};

static int readiness_fd = -1;

static void stay(void)
{
	log_release(true);
}

static void detach(void)
{
	int null = open("/dev/null", O_RDWR);

	log_release(true);
	log_to_syslog("penstock");
	setsid();
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	close(null);
	if (chdir("/") || write(readiness_fd, "", 1) != 1)
		log_line("cannot tell that the mount is ready: %m");
	close(readiness_fd);
}

/* The child has said why, if it failed. */
static int await_child(pid_t child, int fd, struct failure *failure)
{
	int status = 0;
	char ready;

	if (read(fd, &ready, 1) == 1)
		return EXIT_SUCCESS;
	waitpid(child, &status, 0);
	if (WIFSIGNALED(status))
		failure_set(failure, "the mount process died: %s", strsignal(WTERMSIG(status)));
	return EXIT_FAILURE;
}

static int run(struct invocation *invocation, struct failure *failure)
{
	const struct flags *flags = invocation->flags;
	struct client *client = NULL;
	int ends[2], error;
	pid_t child;

	if (client_check_source(invocation->operands[0], failure))
		return EXIT_USAGE;
	/* First of all, since a child can use neither its parent's threads nor its RDMA resources.
	 */
	if (!flags->foreground) {
		if (pipe2(ends, O_CLOEXEC) || (child = fork()) < 0)
			return fail(failure, EXIT_FAILURE,
				    "cannot go to the background: %m; use -f");
		close(ends[child ? 1 : 0]);
		if (child)
			return await_child(child, ends[0], failure);
		readiness_fd = ends[1];
	}
	log_hold();
	error = client_create(&client, invocation->operands[0], &invocation->options, failure);
	error = error
			?: mount_run(client, invocation->operands[1],
				     flags->foreground ? stay : detach, failure);
	log_release(false);
	client_destroy(client);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command mount_command = {
	.name = "mount",
	.synopsis = "HOST:/[PATH] DIR [-f] [-o OPTIONS]",
	.summary = "Show a server's exports, or a part of one, read-only at DIR. -f stays in the "
		   "foreground.",
	.least_operands = 2,
	.most_operands = 2,
	.flags =
		(const struct setting[]){
			{ "foreground", SETTING_FLAG, offsetof(struct flags, foreground) },
			{},
		},
	.flags_size = sizeof(struct flags),
	.short_flags = "f",
	.run = run,
};
