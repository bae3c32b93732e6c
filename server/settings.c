/* The flags of penstockd. */
#include "server/settings.h"

#include <errno.h>
#include <getopt.h>

#include "proto/base/address.h"
#include "proto/link/link.h"

#define AT(field) offsetof(struct settings, field)

static const struct setting flags[] = {
	{ "listen", SETTING_TEXTS, AT(listen) },
	{ "port", SETTING_NUMBER, AT(port), 1, UINT16_MAX },
	{ "alias", SETTING_TEXTS, AT(aliases) },
	{ "key", SETTING_TEXTS, AT(keys) },
	{ "transport", SETTING_CHOICE, AT(transport), .choices = TRANSPORT_CHOICES },
	{ "workers", SETTING_NUMBER, AT(workers), 1, WORKERS_MAX },
	{ "cpus", SETTING_CPUS, AT(cpus) },
	{ "memory", SETTING_SIZE, AT(memory), 2 * MIB, 32 * GIB },
	{ "help", SETTING_FLAG, AT(help) },
	{ "version", SETTING_FLAG, AT(version) },
	{},
};

const char settings_usage[] =
	"Usage: penstockd [OPTION]... [NAME=]PATH...\n"
	"Serve drives, files, directory trees and streams, read-only, over RDMA and TCP.\n"
	"\n"
	"  --listen ADDR        an address to listen on; repeatable (default: all)\n"
	"  --port N             the port, for RDMA and TCP alike (default: 7440)\n"
	"  --alias ADDR:PORT    an address that clients dial through NAT or a tunnel; repeatable\n"
	"  --key FILE           a key that opens every export; repeatable\n"
	"  --transport CHOICE   auto, rdma or tcp (default: auto, which serves both)\n"
	"  --workers N          threads that serve reads (default: from the machine)\n"
	"  --cpus LIST          cores for the workers, such as 2-5,8 (default: near the NIC)\n"
	"  --memory SIZE        all data buffers (default: 128M for each worker)\n"
	"  --help, --version\n";

int settings_from_arguments(struct settings *settings, int count, char **arguments,
			    struct failure *failure)
{
	struct option options[ARRAY_SIZE(flags)] = {};
	int found, index, error;

	*settings = (struct settings){ .port = DEFAULT_PORT };
	for (size_t i = 0; flags[i].name; i++)
		options[i] = (struct option){ flags[i].name, flags[i].kind != SETTING_FLAG };

	while ((found = getopt_long(count, arguments, ":h", options, &index)) != -1) {
		if (found == ':')
			return fail(failure, -EINVAL, "%s needs a value; see penstockd --help",
				    arguments[optind - 1]);
		if (found == '?' && optopt)
			return fail(failure, -EINVAL, "unknown option -%c; see penstockd --help",
				    optopt);
		if (found == '?')
			return fail(failure, -EINVAL, "unknown option %s; see penstockd --help",
				    arguments[optind - 1]);
		error = setting_parse(found == 'h' ? setting_find(flags, "help") : &flags[index],
				      settings, optarg, failure);
		if (error)
			return error;
	}
	settings->exports = arguments + optind;
	settings->export_count = count - optind;
	if (!settings->export_count && !settings->help && !settings->version)
		return fail(failure, -EINVAL,
			    "nothing to export; name a drive, a file or a directory (see penstockd "
			    "--help)");
	return 0;
}

void settings_destroy(struct settings *settings)
{
	settings_free(flags, settings);
}
