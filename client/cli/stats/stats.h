/* The parts of penstock stats. */
#pragma once

#include <stdio.h>

#include "client/cli/source.h"
#include "proto/stats/figures.h"

/* A mount or a server, to be asked again and again. It may go away and come back in between. */
struct target {
	const char *name;
	struct options *options;
	struct penstock *server; /* while connected */
};

/* Waits a few seconds at most for a server. Replaces what @figures held, also if it fails. */
int target_ask(struct target *target, struct figures *figures, struct failure *failure);
void target_close(struct target *target);

/* Rates are since @before; so are latencies and waits if the table is @live. */
void table_print(FILE *output, const struct figures *now, const struct figures *before, bool live,
		 unsigned most_rows);

/* @figures is NULL if the target did not answer. */
void prometheus_print(FILE *output, const struct figures *figures);
/* Returns only if it cannot start, with the exit status. */
int prometheus_serve(struct target *target, const char *address, struct failure *failure);
