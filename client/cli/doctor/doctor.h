/* The parts of penstock doctor. Each check prints its findings as it goes, and changes nothing. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "client/cli/command.h"
#include "proto/base/sysfs.h"

#define RDMA_DEVICES "/sys/class/infiniband/*"

enum verdict {
	FINE,
	WARNING, /* slow, or in the way of a role that this host may not have */
	FAILURE
};

void finding(enum verdict verdict, const char *topic, const char *format, ...) PRINTF_LIKE(3);
/* A line for the shell that fixes the last finding. What no command can do goes in its comment. */
void remedy(const char *format, ...) PRINTF_LIKE(1);

struct word {
	char text[PATH_MAX];
};

/* @text as one word of a remedy. */
struct word quoted(const char *text);

/* Runs all checks. @source may be NULL. */
void doctor_examine(FILE *stream, const char *source, struct options *options);

void check_rdma(const struct options *options);
void check_devices(void);
/* If the host is known to be a @client, what only a server needs does not count. */
void check_system(const struct options *options, bool client);
void check_server(const char *source, struct options *options);
