/* The table of options, and the splitting of their lists. */
#include "client/remote/options.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/cpus.h"
#include "proto/link/link.h"

#define AT(field) offsetof(struct options, field)
#define YEAR_IN_SECONDS (366UL * 24 * 3600)

static const struct setting table[] = {
	{ "depth", SETTING_NUMBER, AT(depth), 1, DEPTH_MAX },
	{ "readahead", SETTING_SIZE, AT(readahead), 0, 16 * GIB },
	{ "memory", SETTING_SIZE, AT(memory), 2 * MIB, 32 * GIB },
	{ "threads", SETTING_NUMBER, AT(threads), 1, THREADS_MAX },
	{ "cpus", SETTING_CPUS, AT(cpus) },
	{ "poll", SETTING_NUMBER, AT(poll), 0, 1000000 },
	{ "transport", SETTING_CHOICE, AT(transport), .choices = TRANSPORT_CHOICES },
	{ "port", SETTING_NUMBER, AT(port), 1, UINT16_MAX },
	{ "key", SETTING_TEXT, AT(key) },
	{ "rail", SETTING_TEXTS, AT(rails) },
	{ "tos", SETTING_NUMBER, AT(tos), 0, UINT8_MAX },
	{ "cache", SETTING_CHOICE, AT(cache), .choices = "auto|none|always" },
	{ "attr_timeout", SETTING_SECONDS, AT(attr_timeout), 0, YEAR_IN_SECONDS },
	{ "negative_timeout", SETTING_SECONDS, AT(negative_timeout), 0, YEAR_IN_SECONDS },
	{ "immutable", SETTING_FLAG, AT(immutable) },
	{ "timeout", SETTING_SECONDS, AT(timeout), 0, YEAR_IN_SECONDS },
	{ "wait", SETTING_SECONDS, AT(wait), 0, YEAR_IN_SECONDS },
	{ "checksum", SETTING_CHOICE, AT(checksum), .choices = "auto|on|off" },
	{ "uid", SETTING_NUMBER, AT(uid), 0, UINT32_MAX - 1 },
	{ "gid", SETTING_NUMBER, AT(gid), 0, UINT32_MAX - 1 },
	{ "mode", SETTING_OCTAL, AT(mode), 0, 0777 },
	{ "noexec", SETTING_FLAG, AT(noexec) },
	{},
};

/*
 * What mount(8) and fstab pass along. A mount is always ro, nosuid and nodev, and keeps no atime.
 */
static bool is_generic(const char *name)
{
	static const char *const names[] = {
		"defaults",      "ro",         "rw",
		"auto",          "noauto",     "nofail",
		"_netdev",       "user",       "users",
		"nouser",        "owner",      "group",
		"exec",          "suid",       "nosuid",
		"dev",           "nodev",      "atime",
		"noatime",       "nodiratime", "diratime",
		"relatime",      "norelatime", "strictatime",
		"nostrictatime", "lazytime",   "nolazytime",
		"async",         "sync",       "dirsync",
		"silent",        "loud",       "iversion",
		"noiversion",    "nomand",     "comment",
		"user_id",       "group_id",   "default_permissions",
		"allow_other",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!strcasecmp(name, names[i]))
			return true;
	}
	return !strncasecmp(name, "x-", 2);
}

void options_init(struct options *options)
{
	*options = (struct options){
		.depth = DEPTH_DEFAULT,
		.readahead = SETTING_UNSET,
		.memory = SETTING_UNSET,
		.threads = SETTING_UNSET,
		.poll = SETTING_UNSET,
		.port = DEFAULT_PORT,
		.tos = LINK_DEFAULT_CLASS,
		.attr_timeout = SECOND,
		.timeout = 900 * SECOND,
		.uid = SETTING_UNSET,
		.gid = SETTING_UNSET,
		.mode = SETTING_UNSET,
	};
}

/*
 * Copies the next option to @item. No name starts with a digit, so ",8" continues a list of CPUs.
 */
static const char *take_item(const char *list, char *item)
{
	char *start = item;

	while (isspace((unsigned char)*list))
		list++;
	for (; *list && (*list != ',' || isdigit((unsigned char)list[1])); list++) {
		list += *list == '\\' && list[1];
		*item++ = *list;
	}
	while (item > start && isspace((unsigned char)item[-1]))
		item--;
	*item = '\0';
	return list + (*list == ',');
}

/* So that take_item() gives it back. */
static void write_escaped(FILE *list, const char *text)
{
	for (; *text; text++)
		fprintf(list, *text == ',' || *text == '\\' ? "\\%c" : "%c", *text);
}

static int note_given(struct options *options, const char *name, const char *value)
{
	char *given;
	size_t size;
	FILE *list = open_memstream(&given, &size);

	if (!list)
		return -ENOMEM;
	fprintf(list, value ? "%s,%s=" : "%s,%s", options->given ?: "", name);
	write_escaped(list, value ?: "");
	if (fclose(list))
		return -ENOMEM;
	free(options->given);
	options->given = given;
	return 0;
}

static bool has_name(const char *list, const char *name)
{
	size_t length = strlen(name);

	for (; *list; list += *list == '\\' ? 2 : 1) {
		if (*list == ',' && !strncasecmp(list + 1, name, length) &&
		    strchr("=,", list[1 + length]))
			return true;
	}
	return false;
}

/* It skips the names in the list @overriding. */
static int parse_item(struct options *options, char *item, const char *overriding,
		      struct failure *failure)
{
	const char *name = strsep(&item, "=");
	const struct setting *setting = setting_find(table, name);

	options->depth_given |= !strcasecmp(name, "depth");
	if (setting && has_name(overriding, setting->name))
		return 0;
	if (setting && note_given(options, setting->name, item))
		return fail(failure, -ENOMEM, "out of memory");
	if (setting)
		return setting_parse(setting, options, item, failure);
	if (!strcasecmp(name, "remount"))
		options->remount = true;
	else if ((*name || item) && !is_generic(name))
		return fail(failure, -EINVAL,
			    "unknown option '%.200s'; penstock --help lists the options", name);
	return 0;
}

static int parse_list(struct options *options, const char *list, const char *overriding,
		      struct failure *failure)
{
	char *item = malloc(strlen(list) + 1);
	int error = item && overriding ? 0 : fail(failure, -ENOMEM, "out of memory");

	while (*list && !error) {
		list = take_item(list, item);
		error = parse_item(options, item, overriding, failure);
	}
	free(item);
	return error;
}

int options_parse(struct options *options, const char *list, struct failure *failure)
{
	return parse_list(options, list, "", failure);
}

int options_inherit(struct options *options, const char *list, struct failure *failure)
{
	char *given = strdup(options->given ?: "");
	int error = parse_list(options, list, given, failure);

	free(given);
	return error;
}

int options_describe(const struct options *options, char *text, size_t size,
		     struct failure *failure)
{
	FILE *list = fmemopen(text, size, "w");
	char directory[PATH_MAX];
	bool fits;

	if (!list)
		return fail(failure, -ENOMEM, "out of memory");
	fputs(options->given ?: ",", list);
	if (options->key && *options->key != '/' && getcwd(directory, sizeof(directory))) {
		fputs(",key=", list);
		write_escaped(list, directory);
		fputc('/', list);
		write_escaped(list, options->key);
	}
	fits = ftell(list) < (long)size;
	return !fclose(list) && fits
		       ? 0
		       : fail(failure, -E2BIG, "the options take more than %zu bytes", size - 1);
}

int options_check_change(const struct options *old, const struct options *options,
			 struct failure *failure)
{
	const char *fixed = old->immutable != options->immutable ? "immutable"
			    : old->noexec != options->noexec     ? "noexec"
			    : old->uid != options->uid           ? "uid"
			    : old->gid != options->gid           ? "gid"
			    : old->mode != options->mode         ? "mode"
								 : NULL;

	return fixed ? fail(failure, -EINVAL, "%s cannot change while it is mounted", fixed) : 0;
}

bool options_same_way(const struct options *one, const struct options *other)
{
	bool same = one->port == other->port && one->transport == other->transport &&
		    one->rails.count == other->rails.count;

	for (unsigned i = 0; same && i < one->rails.count; i++)
		same = !strcmp(one->rails.items[i], other->rails.items[i]);
	return same;
}

int options_copy(struct options *copy, const struct options *options)
{
	bool whole;

	*copy = *options;
	copy->key = options->key ? strdup(options->key) : NULL;
	copy->given = options->given ? strdup(options->given) : NULL;
	whole = (copy->key || !options->key) && (copy->given || !options->given);
	for (unsigned i = 0; i < options->rails.count; i++) {
		copy->rails.items[i] = strdup(options->rails.items[i]);
		whole = whole && copy->rails.items[i];
	}
	return whole ? 0 : -ENOMEM;
}

void options_destroy(struct options *options)
{
	settings_free(table, options);
	free(options->given);
	options->given = NULL;
}

uint64_t options_spin(const struct options *options)
{
	return options->poll == SETTING_UNSET ? cpus_default_spin() : options->poll * MICROSECOND;
}
