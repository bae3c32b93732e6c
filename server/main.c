/* penstockd: reads its settings, serves until it is told to stop, and ends cleanly. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "server/server.h"

#define EXIT_USAGE 2

static struct server server;

static int add_default_key(struct catalog *catalog, struct failure *failure)
{
	char path[PATH_MAX];
	int error;

	key_default_path(path);
	if (access(path, F_OK) && errno == ENOENT) {
		error = key_create(path, failure);
		if (error)
			return error;
		log_line("made the key %s; copy it to each client, as in: scp -p %s CLIENT:%s",
			 path, path, path);
	}
	return catalog_add_key(catalog, path, failure);
}

static int fill_catalog(struct catalog *catalog, const struct settings *settings,
			struct failure *failure)
{
	int error = 0;

	for (unsigned i = 0; i < settings->export_count && !error; i++)
		error = catalog_add_export(catalog, settings->exports[i], failure);
	for (unsigned i = 0; i < settings->keys.count && !error; i++)
		error = catalog_add_key(catalog, settings->keys.items[i], failure);
	return error || settings->keys.count ? error : add_default_key(catalog, failure);
}

static void signalled(struct watch *watch, uint32_t events)
{
	loop_stop(&server.loop);
}

static int serve(const struct settings *settings, struct failure *failure)
{
	struct catalog *catalog = catalog_create();
	struct watch signals = { .ready = signalled };
	sigset_t wanted;
	int error;

	error = catalog ? fill_catalog(catalog, settings, failure)
			: fail(failure, -ENOMEM, "out of memory");
	if (error) {
		catalog_release(catalog);
		return error;
	}
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGTERM);
	sigaddset(&wanted, SIGINT);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	signals.fd = signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);

	error = server_start(&server, settings, catalog, failure);
	if (!error) {
		loop_watch(&server.loop, &signals, EPOLLIN);
		loop_run(&server.loop);
	}
	if (!server_destroy(&server)) {
		log_line("exiting with requests that a drive has not answered");
		_exit(server.failed);
	}
	return error;
}

int main(int argc, char **argv)
{
	struct settings settings;
	struct failure failure;
	int status = EXIT_SUCCESS;

	log_to_stderr("penstockd");
	if (settings_from_arguments(&settings, argc, argv, &failure))
		status = EXIT_USAGE;
	else if (settings.help)
		fputs(settings_usage, stdout);
	else if (settings.version)
		puts("penstockd " PENSTOCK_VERSION);
	else if (serve(&settings, &failure))
		status = EXIT_FAILURE;

	if (status)
		log_line("%s", failure.text);
	settings_destroy(&settings);
	return status ?: server.failed;
}
