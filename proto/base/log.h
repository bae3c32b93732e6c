/*
 * Lines for people: the log, and the one line that says why something failed.
 * Any thread may log. Nothing is printed until a program calls log_to_stderr().
 */
#pragma once

#include "proto/base/macros.h"

/* What failed, the cause and the remedy. */
struct failure {
	char text[768];
};

void failure_set(struct failure *failure, const char *format, ...) PRINTF_LIKE(2);

/* Describes a failure and yields @error, a negative errno: return fail(failure, -EIO, "..."). */
#define fail(failure, error, ...)                  \
	({                                         \
		int failed_with = (error);         \
		failure_set(failure, __VA_ARGS__); \
		failed_with;                       \
	})

void log_to_stderr(const char *program);
void log_to_syslog(const char *program);

/*
 * For a daemon, once, after its last fork(). From then on a thread prints the lines, and those that
 * stderr or syslog is too slow for are dropped and counted.
 */
int log_never_wait(struct failure *failure);
/* Gives that thread a moment to print what is left. exit() does so too; _exit() does not. */
void log_flush(void);

/* Keeps lines back while a program starts, so that a failure to start is the only one shown. */
void log_hold(void);
void log_release(bool show);

/* Control characters are escaped, so a name from a user cannot forge a line. */
void log_line(const char *format, ...) PRINTF_LIKE(1);

/* For what a peer or a drive can repeat at will: the same text appears once a minute at most. */
void log_unless_repeated(const char *format, ...) PRINTF_LIKE(1);
