/* The flags of penstockd. */
#include "server/settings.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/address.h"
#include "proto/link/link.h"
#include "server/config.h"

#define AT(field) offsetof(struct settings, field)
#define COMMAND_LINE_ONLY 3 /* so many of the flags, from the top */
#define DEFAULT_HOLD (30 * SECOND)

static const struct setting flags[] = {
	{ "help", SETTING_FLAG, AT(help) },
	{ "version", SETTING_FLAG, AT(version) },
	{ "config", SETTING_TEXT, AT(config) },
	{ "listen", SETTING_TEXTS, AT(listen) },
	{ "port", SETTING_NUMBER, AT(port), 1, UINT16_MAX },
	{ "alias", SETTING_TEXTS, AT(aliases) },
	{ "key", SETTING_TEXTS, AT(keys) },
	{ "transport", SETTING_CHOICE, AT(transport), .choices = TRANSPORT_CHOICES },
	{ "workers", SETTING_NUMBER, AT(workers), 1, WORKERS_MAX },
	{ "cpus", SETTING_CPUS, AT(cpus) },
	{ "memory", SETTING_SIZE, AT(memory), 2 * MIB, 32 * GIB },
	{ "hold", SETTING_SECONDS, AT(hold), 1, 86400 },
	{},
};

const struct setting *const server_settings = flags + COMMAND_LINE_ONLY;

const struct setting export_settings[] = {
	{ "path", SETTING_TEXT, offsetof(struct wanted_export, path) },
	{ "key", SETTING_TEXTS, offsetof(struct wanted_export, keys) },
	{},
};

const char settings_usage[] =
	"Usage: penstockd [OPTION]... [NAME=]PATH...\n"
	"Serve drives, files, directory trees and streams, read-only, over RDMA and TCP.\n"
	"\n"
	"  --config FILE        settings and exports from a file, which SIGHUP reads again\n"
	"  --listen ADDR        an address to listen on; repeatable (default: all)\n"
	"  --port N             the port, for RDMA and TCP alike (default: 7440)\n"
	"  --alias ADDR:PORT    an address that clients dial through NAT or a tunnel; repeatable\n"
	"  --key FILE           a key that opens every export; repeatable\n"
	"  --transport CHOICE   auto, rdma or tcp (default: auto, which serves both)\n"
	"  --workers N          threads that serve reads (default: from the machine)\n"
	"  --cpus LIST          cores for the workers, such as 2-5,8 (default: near the NIC)\n"
	"  --memory SIZE        all data buffers (default: 128M for each worker)\n"
	"  --hold SECS          how long a file that nobody uses stays open (default: 30)\n"
	"  --help, --version\n";

struct wanted_export *settings_add_export(struct settings *settings)
{
	struct wanted_export *exports =
		reallocarray(settings->exports, settings->export_count + 1, sizeof(*exports));

	if (!exports)
		return NULL;
	settings->exports = exports;
	return memset(&exports[settings->export_count++], 0, sizeof(*exports));
}

/* @argument is [NAME=]PATH. */
static int add_operand(struct settings *settings, const char *argument, struct failure *failure)
{
	struct wanted_export *export = settings_add_export(settings);
	size_t name_length = strcspn(argument, "=/");
	bool named = argument[name_length] == '=';

	if (!export || (named && !(export->name = strndup(argument, name_length))) ||
	    !(export->path = strdup(named ? argument + name_length + 1 : argument)))
		return fail(failure, -ENOMEM, "out of memory");
	return 0;
}

static int parse_arguments(struct settings *settings, struct failure *failure)
{
	struct option options[ARRAY_SIZE(flags)] = {};
	int count = settings->argument_count, found, index, error = 0;
	char **arguments = settings->arguments;

	optind = 0;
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
	for (int i = optind; i < count && !error; i++)
		error = add_operand(settings, arguments[i], failure);
	return error;
}

static struct settings defaults(int count, char **arguments)
{
	return (struct settings){ .port = DEFAULT_PORT,
				  .hold = DEFAULT_HOLD,
				  .argument_count = count,
				  .arguments = arguments };
}

int settings_from_arguments(struct settings *settings, int count, char **arguments,
			    struct failure *failure)
{
	int error;

	*settings = defaults(count, arguments);
	error = parse_arguments(settings, failure);
	if (error || settings->export_count || settings->config || settings->help ||
	    settings->version)
		return error;
	return fail(
		failure, -EINVAL,
		"nothing to export; name a drive, a file or a directory (see penstockd --help)");
}

int settings_load(struct settings *settings, const struct settings *given, struct failure *failure)
{
	int error;

	*settings = defaults(given->argument_count, given->arguments);
	error = given->config ? config_read(settings, given->config, failure) : 0;
	error = error ?: parse_arguments(settings, failure);
	if (error || settings->export_count)
		return error;
	return fail(failure, -EINVAL, "%s exports nothing; add [export NAME] with path = PATH",
		    given->config);
}

void settings_destroy(struct settings *settings)
{
	for (unsigned i = 0; i < settings->export_count; i++) {
		settings_free(export_settings, &settings->exports[i]);
		free(settings->exports[i].name);
	}
	free(settings->exports);
	settings_free(flags, settings);
}

static bool same_value(const struct setting *setting, const void *one, const void *other)
{
	const struct setting_texts *these = one, *those = other;

	if (setting->kind != SETTING_TEXTS)
		return !memcmp(one, other,
			       setting->kind == SETTING_CPUS ? sizeof(cpu_set_t)
							     : sizeof(uint64_t));
	for (unsigned i = 0; i < MIN(these->count, those->count); i++) {
		if (strcmp(these->items[i], those->items[i]) != 0)
			return false;
	}
	return these->count == those->count;
}

const char *settings_need_restart(const struct settings *running, const struct settings *wanted)
{
	for (const struct setting *setting = server_settings; setting->name; setting++) {
		if (setting->offset != AT(keys) &&
		    !same_value(setting, (const char *)running + setting->offset,
				(const char *)wanted + setting->offset))
			return setting->name;
	}
	return NULL;
}
