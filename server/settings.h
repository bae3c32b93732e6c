/* What the command line of penstockd says, and the config file that it names. */
#pragma once

#include <sched.h>

#include "proto/base/setting.h"

#define WORKERS_MAX 64

struct wanted_export {
	char *name, *path; /* either may be NULL */
	struct setting_texts keys;
	unsigned line; /* in the config file; 0 if from the command line */
};

struct settings {
	struct setting_texts listen, aliases, keys;
	unsigned key_lines[SETTING_TEXTS_MAX];
	uint64_t port, transport;
	uint64_t workers, memory; /* 0: from the machine */
	uint64_t hold;            /* how long an unused file stays open, in nanoseconds */
	cpu_set_t cpus;           /* empty: from the machine */
	struct wanted_export *exports;
	unsigned export_count;

	char *config;
	bool help, version;
	int argument_count;
	char **arguments;
};

/* What [server] and [export NAME] may hold. */
extern const struct setting *const server_settings, export_settings[];
extern const char settings_usage[];

/* Free the settings whether or not these succeed. The first reads the command line alone. */
int settings_from_arguments(struct settings *settings, int count, char **arguments,
			    struct failure *failure);
/* Reads the config file of @given, if it has one, and then its command line on top. */
int settings_load(struct settings *settings, const struct settings *given, struct failure *failure);
void settings_destroy(struct settings *settings);

/* Returns a blank entry, valid until the next call, or NULL. */
struct wanted_export *settings_add_export(struct settings *settings);
/* The name of a setting that differs and that only a restart can change, or NULL. */
const char *settings_need_restart(const struct settings *running, const struct settings *wanted);
