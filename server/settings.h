/* What the command line of penstockd says. */
#pragma once

#include <sched.h>

#include "proto/base/setting.h"

#define WORKERS_MAX 64

struct settings {
	struct setting_texts listen, aliases, keys;
	uint64_t port, transport;
	uint64_t workers, memory; /* 0: from the machine */
	cpu_set_t cpus;           /* empty: from the machine */
	bool help, version;

	char **exports; /* [NAME=]PATH, pointing into the arguments */
	unsigned export_count;
};

/* Free the settings whether or not this succeeds. */
int settings_from_arguments(struct settings *settings, int count, char **arguments,
			    struct failure *failure);
void settings_destroy(struct settings *settings);

extern const char settings_usage[];
