/* penstockd: reads its settings, serves until it is told to stop, and ends cleanly. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "server/reload.h"
#include "server/service.h"

#define EXIT_USAGE 2

static struct server server;

static void signalled(struct watch *watch, uint32_t events)
{
	struct signalfd_siginfo caught;

	if (read(watch->fd, &caught, sizeof(caught)) != sizeof(caught))
		return;
	if (caught.ssi_signo == SIGHUP)
		reload_start(&server);
	else
		loop_stop(&server.loop);
}

static int take_signals(void)
{
	sigset_t wanted;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGIO, SIG_IGN); /* from a writer who meets one of our leases */
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGTERM);
	sigaddset(&wanted, SIGINT);
	sigaddset(&wanted, SIGHUP);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	return signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
}

static int serve(const struct settings *settings, struct failure *failure)
{
	struct watch signals = { .ready = signalled };
	struct catalog *catalog;
	int error = log_never_wait(failure) ?: catalog_create(&catalog, settings, NULL, failure);

	if (error)
		return error;
	signals.fd = take_signals();
	error = server_start(&server, settings, catalog, failure);
	if (!error) {
		loop_watch(&server.loop, &signals, EPOLLIN);
		service_start(&server);
		loop_run(&server.loop);
		loop_watch(&server.loop, &signals, 0);
		service_stop();
	}
	if (!reload_await(&server) || !server_destroy(&server)) {
		log_line("exiting with requests that a drive has not answered");
		log_flush();
		_exit(server.failed);
	}
	return error;
}

int main(int argc, char **argv)
{
	struct settings given, settings = {};
	struct failure failure;
	int status = EXIT_SUCCESS;

	log_to_stderr("penstockd");
	if (settings_from_arguments(&given, argc, argv, &failure))
		status = EXIT_USAGE;
	else if (given.help)
		fputs(settings_usage, stdout);
	else if (given.version)
		puts("penstockd " PENSTOCK_VERSION);
	else if (settings_load(&settings, &given, &failure) || serve(&settings, &failure))
		status = EXIT_FAILURE;

	if (status)
		log_line("%s", failure.text);
	settings_destroy(&settings);
	settings_destroy(&given);
	return status ?: server.failed;
}
