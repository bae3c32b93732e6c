/*
 * How a mount's processes start each other, also across versions:
 *
 *	penstock --serve|--keep REPORT,HOLDING,HOLDING... SOURCE DIR [OPTIONS]
 *
 * The numbers are inherited descriptors. The new process sends one message to REPORT, when it has
 * its seat or has failed. Only a remount has OPTIONS.
 */
#pragma once

#include <signal.h>

#include "client/fuse/holdings.h"

#define ROLE_SERVE "--serve"
#define ROLE_KEEP "--keep"
/* This one, even if its file has been replaced. */
#define OWN_PROGRAM "/proc/self/exe"

struct role {
	const char *name, *options;
	struct holdings holdings;
	int report; /* -1 once it is sent */
};

/* Returns when the new process has reported. Its @pid is the caller's to reap, unless it is 0. */
int role_start(const char *program, const char *name, const struct holdings *holdings,
	       const char *options, pid_t *pid, struct failure *failure);
/* This process goes on as the keeper that @program is, unless this returns. */
void role_become_keeper(const char *program, const struct holdings *holdings, int report);

/* False if these are not the arguments of a role. */
bool role_parse(struct role *role, int count, char **arguments);
/* First of all, in each process of a mount. */
void role_prepare(void);
/* Blocks the signals that a mount's processes take from a signalfd, and only those. */
sigset_t role_block_signals(void);
void role_report(struct role *role, int error, const struct failure *failure);
