/* Sets a mount up, in an order that leaves nothing mounted if any step fails. */
#include "client/fuse/founder.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/fs/fs.h"
#include "client/fuse/init.h"
#include "client/fuse/keeper.h"
#include "client/fuse/message.h"
#include "client/fuse/mount.h"
#include "client/fuse/mount_point.h"
#include "client/fuse/seats.h"

#define FIRST_PAUSE (100 * MILLISECOND)
#define LONGEST_PAUSE SECOND

struct founder {
	struct role role;
	const struct founding *founding;
};

static void serving(struct role *role)
{
	log_release(true);
	container_of(role, struct founder, role)->founding->ready(false);
	role_report(role, 0, NULL);
}

static int share_holdings(struct mount *mount, struct failure *failure)
{
	struct holdings *holdings = &mount->role->holdings;
	int error;

	seats_take_helm(holdings, false);
	device_attach(&mount->device, holdings);
	error = message_send(mount->role->report, 0, "", holdings->fds + 1, holdings->count - 1);
	prctl(PR_SET_PDEATHSIG, 0);
	return error ? fail(failure, error, "cannot reach the keeper: %s", strerror(-error)) : 0;
}

static int mount_and_serve(struct mount *mount, struct failure *failure)
{
	struct role *role = mount->role;
	int error;

	mount_note_terms(mount, terms_at(role->holdings.estate, 0), role->options);
	role_block_signals();
	error = kernel_mount(&role->holdings, &mount->fs, failure);
	error = error ?: share_holdings(mount, failure) ?: mount_serve(mount, serving, failure);
	if (!error)
		return 0;
	role->holdings.estate->ending = true;
	holdings_unmount(&role->holdings);
	role_report(role, error, failure);
	_exit(EXIT_FAILURE); /* some workers may run */
}

static int attempt(struct founder *founder, struct failure *failure)
{
	const struct founding *founding = founder->founding;
	struct options copy;
	struct mount mount;
	int error = mount_init(&mount, &founder->role, failure);

	if (error)
		return error;
	log_hold();
	error = options_copy(&copy, founding->options) ? fail(failure, -ENOMEM, "out of memory")
						       : 0;
	error = error ?: client_create(&mount.fs.client, founding->source, &copy, failure);
	error = error
			?: mount_point_check(founding->directory, founding->source,
					     founder->role.holdings.estate->directory, failure);
	error = error ?: fs_init(&mount.fs, failure) ?: mount_and_serve(&mount, failure);
	mount_destroy(&mount);
	log_release(false);
	options_destroy(&copy);
	return error;
}

static int persist(struct founder *founder, struct failure *failure)
{
	uint64_t wait = founder->founding->options->wait, deadline = clock_now() + wait;
	int error = log_never_wait(failure);

	if (error)
		return error;
	for (uint64_t pause = FIRST_PAUSE;; pause = MIN(2 * pause, LONGEST_PAUSE)) {
		error = attempt(founder, failure);
		if (!client_error_may_pass(error) || clock_now() >= deadline)
			return error;
		if (pause == FIRST_PAUSE)
			log_line("waiting up to %g s: %s", (double)wait / SECOND, failure->text);
		usleep(pause / MICROSECOND);
	}
}

/* Whoever gives up on the keeper before there is a mount does not want one to appear later. */
static _Noreturn void found(struct founder *founder, pid_t keeper, const sigset_t *blocked)
{
	struct failure failure;
	int error;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != keeper)
		_exit(EXIT_FAILURE);
	sigprocmask(SIG_SETMASK, blocked, NULL);
	error = persist(founder, &failure);
	log_flush();
	role_report(&founder->role, error, &failure);
	exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* Until there is a mount, a signal means what it does to any program. */
static int await_message(int report, pid_t child, struct message *message)
{
	sigset_t taken = role_block_signals();
	struct pollfd events[] = { { report, POLLIN },
				   { signalfd(-1, &taken, SFD_CLOEXEC), POLLIN } };
	struct signalfd_siginfo arrived;

	while (poll(events, ARRAY_SIZE(events), -1) < 0 || !events[0].revents) {
		if (events[1].revents && read(events[1].fd, &arrived, sizeof(arrived)) > 0)
			kill(child, (int)arrived.ssi_signo);
	}
	close(events[1].fd);
	return message_receive(report, message, 0);
}

static int explain_death(pid_t child, struct failure *failure)
{
	int status = 0;

	waitpid(child, &status, 0);
	return fail(failure, -ECHILD, "the mount process died: %s",
		    WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it gave no reason");
}

/* The holdings come first, and then the word that it serves. A death after the first is mended. */
static int await_mount(struct holdings *holdings, int report, pid_t child, struct failure *failure)
{
	struct message message;
	int error = 0;

	if (await_message(report, child, &message))
		return explain_death(child, failure);
	for (unsigned i = 0; i < message.fd_count; i++) {
		error = error ?: holdings_add(holdings, message.fds[i]);
		close(message.fds[i]);
	}
	if (!message.error)
		message_receive(report, &message, 0);
	if (!error && !message.error)
		return 0;
	kill(child, SIGTERM);
	holdings_let_go(holdings, false);
	seats_resign_as_keeper(holdings);
	waitpid(child, NULL, 0);
	return fail(failure, error ?: message.error, "%s", error ? strerror(-error) : message.text);
}

static void keeping(struct role *role)
{
	container_of(role, struct founder, role)->founding->ready(true);
}

static int fork_and_keep(struct founder *founder, struct failure *failure)
{
	struct role *role = &founder->role;
	pid_t keeper = getpid(), child;
	sigset_t blocked;
	int ends[2], error;

	sigprocmask(SIG_SETMASK, NULL, &blocked);
	role_block_signals();
	if (!seats_become_keeper(&role->holdings) ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) || (child = fork()) < 0)
		return fail(failure, -errno, "cannot start a process: %m");
	close(ends[child ? 1 : 0]);
	if (!child) {
		role->report = ends[1];
		found(founder, keeper, &blocked);
	}
	error = await_mount(&role->holdings, ends[0], child, failure);
	close(ends[0]);
	return error ?: log_never_wait(failure) ?: keeper_run(role, keeping, failure);
}

int founder_run(const struct founding *founding, struct failure *failure)
{
	char options[OPTIONS_TEXT_MAX];
	struct founder founder = { { ROLE_SERVE, options, .report = -1 }, founding };
	struct holdings *holdings = &founder.role.holdings;
	int error;

	role_prepare();
	error = options_describe(founding->options, options, sizeof(options), failure)
			?: holdings_create(holdings, founding->source, failure);
	if (error)
		return error;
	holdings->estate->logs_to_syslog = founding->logs_to_syslog;
	seats_init(holdings->estate);
	return fork_and_keep(&founder, failure);
}
