/* One thread waits for the serving process to die. The main one takes signals and remounts. */
#include "client/fuse/keeper.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/fuse/control.h"
#include "client/fuse/message.h"
#include "client/fuse/seats.h"
#include "proto/base/cpus.h"

/* A process has failed if it cannot start, or dies this young with requests left that waited for
 * it. */
#define PROVING_TIME (2 * SECOND)
#define FAILURES_MAX 10
#define PAUSE_PER_FAILURE (100 * MILLISECOND)
#define ENDING_PATIENCE (30 * SECOND)
#define REQUEST_PATIENCE (5 * SECOND)

struct keeper {
	struct holdings *holdings;
	struct estate *estate;
	int watch_ended; /* an eventfd */
	int error;
	struct failure failure;
	int status; /* of the last serving process, if it was our child */
};

static void *watch(void *argument)
{
	struct keeper *keeper = argument;
	struct estate *estate = keeper->estate;
	struct failure reason = {};
	uint64_t started_at = 0;
	unsigned failures = 0;
	int error = 0;
	pid_t pid;

	for (seats_await_empty_helm(estate); !estate->ending; seats_await_empty_helm(estate)) {
		bool answered = atomic_exchange(&estate->journal.proven, false);
		bool proven = !error && (answered || clock_now() > started_at + PROVING_TIME);
		int crash = atomic_exchange(&estate->crashed_by, 0);

		failures = proven ? 0 : failures + 1;
		if (failures == FAILURES_MAX) {
			keeper->error = fail(&keeper->failure, -ECHILD,
					     "giving up on %s after %u failures in a row: %s",
					     estate->directory, failures, reason.text);
			break;
		}
		if (!failures)
			log_line("the serving process %d has died%s%s; starting another",
				 estate->serving, crash ? ": " : "", crash ? strsignal(crash) : "");
		usleep((MAX(failures, 1) - 1) * PAUSE_PER_FAILURE / MICROSECOND);
		failure_set(&reason, "each new process dies before it has answered what waits");
		error = role_start(OWN_PROGRAM, ROLE_SERVE, keeper->holdings, NULL, &pid, &reason);
		started_at = clock_now();
	}
	eventfd_write(keeper->watch_ended, 1);
	return NULL;
}

/* As a container's first process, we get those of others too. */
static void reap(struct keeper *keeper)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		if (pid == keeper->estate->serving)
			keeper->status = status;
	}
}

static void take_signal(struct keeper *keeper, int signals)
{
	struct signalfd_siginfo arrived = {};

	if (read(signals, &arrived, sizeof(arrived)) < 0 || arrived.ssi_signo == SIGUSR1)
		return;
	if (arrived.ssi_signo == SIGCHLD) {
		reap(keeper);
		return;
	}
	if (arrived.ssi_signo != SIGHUP)
		keeper->estate->ending = true;
	kill(keeper->estate->serving, (int)arrived.ssi_signo);
}

/* The new program's keeper takes our place, and tells the caller. */
static void remount(struct keeper *keeper, int caller, const struct message *request)
{
	struct failure failure;
	char program[32];
	pid_t pid;
	int error;

	snprintf(program, sizeof(program), "/proc/self/fd/%d", request->fds[0]);
	error = role_start(program, ROLE_SERVE, keeper->holdings, request->text, &pid, &failure);
	if (!error) {
		log_flush();
		role_become_keeper(program, keeper->holdings, caller);
		log_line("the old program stays the keeper: %m");
	}
	message_send(caller, error, error ? failure.text : "", NULL, 0);
}

static bool has_given_up(int caller)
{
	return poll(&(struct pollfd){ caller }, 1, 0) > 0;
}

static void take_request(struct keeper *keeper, int listener)
{
	int caller = control_accept(listener);
	struct message request;

	if (caller < 0)
		return;
	if (!message_receive(caller, &request, REQUEST_PATIENCE) && request.fd_count == 1 &&
	    !has_given_up(caller))
		remount(keeper, caller, &request);
	while (request.fd_count)
		close(request.fds[--request.fd_count]);
	close(caller);
}

static void attend(struct keeper *keeper, int signals, int listener)
{
	struct pollfd events[] = { { keeper->watch_ended, POLLIN },
				   { signals, POLLIN },
				   { listener, POLLIN } };

	while (!events[0].revents) {
		if (!poll(events, ARRAY_SIZE(events),
			  keeper->estate->ending ? (int)(ENDING_PATIENCE / MILLISECOND) : -1))
			kill(keeper->estate->serving, SIGKILL);
		if (events[1].revents)
			take_signal(keeper, signals);
		if (events[2].revents)
			take_request(keeper, listener);
	}
}

/* A mount that has failed stays where it is: an error is better to see than an empty folder. */
static int end(struct keeper *keeper, struct failure *failure)
{
	keeper->estate->ending = true;
	if (keeper->error) {
		holdings_let_go(keeper->holdings, true);
		*failure = keeper->failure;
		return keeper->error;
	}
	holdings_unmount(keeper->holdings);
	seats_resign_as_keeper(keeper->holdings);
	waitpid(keeper->estate->serving, &keeper->status, 0);
	if (keeper->status && WIFEXITED(keeper->status))
		return fail(failure, -ECHILD, "the serving process has ended with status %d",
			    WEXITSTATUS(keeper->status));
	return 0;
}

int keeper_run(struct role *role, void (*ready)(struct role *role), struct failure *failure)
{
	struct keeper keeper = { &role->holdings, role->holdings.estate, eventfd(0, EFD_CLOEXEC) };
	sigset_t taken = role_block_signals();
	int signals = signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK);
	int error = signals < 0 || keeper.watch_ended < 0 ? -errno : 0, listener;
	pthread_t watcher;

	prctl(PR_SET_NAME, "penstock-keeper");
	error = error ?: thread_start(&watcher, "watch", CPU_ANY, watch, &keeper);
	if (error)
		return fail(failure, error, "cannot start the keeper: %s", strerror(-error));
	listener = control_listen(keeper.estate->device);
	if (listener < 0)
		log_line("this mount cannot be remounted: %s", strerror(-listener));
	ready(role);
	attend(&keeper, signals, listener);
	pthread_join(watcher, NULL);
	return end(&keeper, failure);
}
