/* What the subcommands of penstock share. */
#pragma once

#include <getopt.h>
#include <stdlib.h>

#include "client/remote/client.h"

#define EXIT_USAGE 2

struct invocation {
	struct options options; /* from -o */
	void *flags;            /* the command's own: its defaults, and then from its table */
	char **arguments;       /* all, from the command's name to a NULL */
	char **operands;
	unsigned operand_count;
};

struct command {
	const char *name, *synopsis, *summary;
	unsigned least_operands, most_operands;

	/*
	 * Its long flags, and the struct that they go into. A flag's first letter may be a short
	 * one.
	 */
	const struct setting *flags;
	size_t flags_size;
	const void *defaults; /* NULL: all zeros */
	const char *short_flags;

	/*
	 * Returns the exit status, having described any but 0 in @failure. An empty text is not
	 * shown.
	 */
	int (*run)(struct invocation *invocation, struct failure *failure);
};

extern const struct command bench_command, cat_command, check_command, doctor_command,
	keygen_command, ls_command, mount_command, remount_command, stats_command;
