/* Writes and reads the command line of a role. */
#include "client/fuse/role.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/fuse/message.h"

/* It may have to find out that each of several rails is down. */
#define START_PATIENCE (60 * SECOND)

struct command_line {
	char numbers[(1 + HOLDINGS_MAX) * sizeof("2147483647")];
	const char *words[7];
};

static void compose(struct command_line *line, const char *name, const struct holdings *holdings,
		    int report, const char *options)
{
	char *end;

	*line = (struct command_line){ .words = { "penstock", name, line->numbers, holdings->source,
						  holdings->estate->directory, options } };
	end = line->numbers + sprintf(line->numbers, "%d", report);
	for (unsigned i = 0; i < holdings->count; i++)
		end += sprintf(end, ",%d", holdings->fds[i]);
}

static int spawn(pid_t *pid, const char *program, struct command_line *line, int report)
{
	posix_spawn_file_actions_t actions;
	int error = posix_spawn_file_actions_init(&actions);

	if (error)
		return -error;
	error = posix_spawn_file_actions_adddup2(&actions, report, report)
			?: posix_spawn(pid, program, &actions, NULL, (char **)line->words, environ);
	posix_spawn_file_actions_destroy(&actions);
	return -error;
}

static int await_report(int report, pid_t pid, struct failure *failure)
{
	struct message message;
	int error = message_receive(report, &message, START_PATIENCE);

	if (error == -ETIMEDOUT) {
		kill(pid, SIGKILL);
		return fail(failure, error, "the new process hangs");
	}
	if (error)
		return fail(failure, error, "the new process has ended without a word");
	return message.error ? fail(failure, message.error, "%s", message.text) : 0;
}

int role_start(const char *program, const char *name, const struct holdings *holdings,
	       const char *options, pid_t *pid, struct failure *failure)
{
	struct command_line line;
	int ends[2], error;

	*pid = 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return fail(failure, -errno, "cannot start a process: %m");
	compose(&line, name, holdings, ends[1], options);
	error = spawn(pid, program, &line, ends[1]);
	close(ends[1]);
	error = error ? fail(failure, error, "cannot start a process: %s", strerror(-error))
		      : await_report(ends[0], *pid, failure);
	close(ends[0]);
	return error;
}

void role_become_keeper(const char *program, const struct holdings *holdings, int report)
{
	struct command_line line;

	compose(&line, ROLE_KEEP, holdings, report, NULL);
	fcntl(report, F_SETFD, 0);
	execv(program, (char **)line.words);
}

bool role_parse(struct role *role, int count, char **arguments)
{
	struct holdings *holdings = &role->holdings;
	char *rest;

	if (count < 5 ||
	    (strcmp(arguments[1], ROLE_SERVE) != 0 && strcmp(arguments[1], ROLE_KEEP) != 0))
		return false;
	*role = (struct role){ arguments[1], arguments[5], { arguments[3] } };
	role->report = (int)strtol(arguments[2], &rest, 10);
	while (*rest == ',' && holdings->count < HOLDINGS_MAX)
		holdings->fds[holdings->count++] = (int)strtol(rest + 1, &rest, 10);
	return holdings->count > HOLDING_DEVICE && !fcntl(role->report, F_SETFD, FD_CLOEXEC);
}

void role_prepare(void)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN); /* the tables are files */
	signal(SIGCHLD, SIG_DFL);
}

sigset_t role_block_signals(void)
{
	static const int taken[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGCHLD };
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		sigaddset(&set, taken[i]);
	sigprocmask(SIG_SETMASK, &set, NULL);
	return set;
}

void role_report(struct role *role, int error, const struct failure *failure)
{
	if (role->report < 0)
		return;
	message_send(role->report, error, error ? failure->text : "", NULL, 0);
	close(role->report);
	role->report = -1;
}
