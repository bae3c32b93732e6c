/* mount.penstock, which mount(8) runs for the type penstock, with its flags and exit codes. */
#include <getopt.h>
#include <stdio.h>

#include "client/cli/mounting.h"
#include "client/cli/remounting.h"
#include "client/fuse/successor.h"
#include "client/remote/client.h"
#include "proto/base/clock.h"

/* Short enough to say what went wrong before systemd gives up on a mount unit, after 90 s. */
#define DEFAULT_WAIT (80 * SECOND)
#define SYNOPSIS "mount.penstock HOST:/[PATH] DIR [-fnsv] [-o OPTIONS]"

enum status {
	MOUNT_DONE = 0,
	MOUNT_WRONG_USAGE = 1,
	MOUNT_FAILED = 32
};

static enum status show(const char *text)
{
	return puts(text) < 0 || fflush(stdout) ? MOUNT_FAILED : MOUNT_DONE;
}

static enum status run(int count, char **arguments, struct options *options,
		       struct failure *failure)
{
	static const struct option flags[] = { { "help", 0, NULL, 'h' },
					       { "version", 0, NULL, 'V' },
					       {} };
	bool fake = false;
	int found;

	while ((found = getopt_long(count, arguments, ":fhno:st:vV", flags, NULL)) != -1) {
		if (found == 'h')
			return show("Usage: " SYNOPSIS "\n"
				    "Run by mount -t penstock. penstock --help lists the options.");
		if (found == 'V')
			return show("mount.penstock " PENSTOCK_VERSION);
		if (found == ':' || found == '?')
			break;
		if (found == 'o' && options_parse(options, optarg, failure))
			return MOUNT_WRONG_USAGE;
		fake |= found == 'f';
	}
	if (found != -1 || count - optind != 2)
		return fail(failure, MOUNT_WRONG_USAGE, "usage: " SYNOPSIS);
	if (client_check_source(arguments[optind], failure))
		return MOUNT_WRONG_USAGE;
	if (fake)
		return MOUNT_DONE;
	if (options->remount)
		return remounting_run(arguments[optind + 1], options, failure) ? MOUNT_FAILED
									       : MOUNT_DONE;
	return mounting_run(arguments[optind], arguments[optind + 1], options, MOUNTING_DAEMON,
			    failure)
		       ? MOUNT_FAILED
		       : MOUNT_DONE;
}

int main(int argc, char **argv)
{
	struct failure failure = {};
	struct options options;
	enum status status;

	log_to_stderr("mount.penstock");
	successor_run_if_asked(argc, argv);
	options_init(&options);
	options.wait = DEFAULT_WAIT;
	status = run(argc, argv, &options, &failure);
	if (status && failure.text[0])
		log_line("%s", failure.text);
	options_destroy(&options);
	return status;
}
