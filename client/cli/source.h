/* The HOST:/PATH operands of the commands that read through the library. */
#pragma once

#include "client/cli/command.h"
#include "client/lib/library.h"

/* Whether every operand is one. */
int sources_check(const struct invocation *invocation, struct failure *failure);
int sources_check_one_host(const struct invocation *invocation, struct failure *failure);

/* Allocated: the source of all exports on the same host. */
char *source_root(const char *source);
const char *source_path(const char *source);
bool source_same_host(const char *one, const char *other);

/* Connects to the directory of all exports on the host of @source. */
int source_connect(const char *source, const struct options *options, struct penstock **server);

/* The most that a command's buffers may take. */
size_t source_memory(const struct options *options);

/* The exit status for an @error that library_failure describes. Ends any log_hold(). */
int source_status(int error, struct failure *failure);
