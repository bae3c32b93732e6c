/* Formats log lines and sends them to stderr or syslog. */
#include "proto/base/log.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/hash.h"
#include "proto/base/spool.h"

#define LINE_MAX_BYTES (SPOOL_LINE_MAX / 4) /* escaping makes four bytes of one */
#define REPEAT_PERIOD (60 * SECOND)

static _Atomic enum {
	SINK_NONE,
	SINK_STDERR,
	SINK_SYSLOG
} sink;
static const char *program_name;
static atomic_bool spooling;

static pthread_mutex_t recent_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	uint64_t hash, quiet_until;
} recent[256];

static struct {
	pthread_mutex_t lock;
	FILE *stream;
	char *text; /* each line is terminated */
	size_t size;
} held = { PTHREAD_MUTEX_INITIALIZER };

void failure_set(struct failure *failure, const char *format, ...)
{
	struct failure fresh; /* the arguments may point into the old text */
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(fresh.text, sizeof(fresh.text), format, arguments);
	va_end(arguments);
	*failure = fresh;
}

/* Not through stdio, whose lock exit() may wait for. */
static void print_to_stderr(const char *line)
{
	char text[NAME_MAX + SPOOL_LINE_MAX];
	size_t size = snprintf(text, sizeof(text), "%s: %s\n", program_name, line);

	for (size_t at = 0; at < size;) {
		ssize_t written = write(STDERR_FILENO, text + at, size - at);

		if (written > 0)
			at += written;
		else if (written && errno == EAGAIN)
			poll(&(struct pollfd){ .fd = STDERR_FILENO, .events = POLLOUT }, 1, -1);
		else if (!written || errno != EINTR)
			return;
	}
}

static void print(const char *line)
{
	if (sink == SINK_SYSLOG)
		syslog(LOG_NOTICE, "%s", line);
	else
		print_to_stderr(line);
}

static void deliver(const char *line)
{
	if (spooling)
		spool_add(line);
	else
		print(line);
}

int log_never_wait(struct failure *failure)
{
	int error = spool_start(print);

	if (error)
		return fail(failure, error, "cannot start a thread for the log: %s",
			    strerror(-error));
	atexit(log_flush);
	spooling = true;
	return 0;
}

void log_flush(void)
{
	spool_flush();
}

void log_to_stderr(const char *program)
{
	program_name = program;
	sink = SINK_STDERR;
}

void log_to_syslog(const char *program)
{
	openlog(program, LOG_PID, LOG_DAEMON);
	sink = SINK_SYSLOG;
}

void log_hold(void)
{
	pthread_mutex_lock(&held.lock);
	held.stream = held.stream ?: open_memstream(&held.text, &held.size);
	pthread_mutex_unlock(&held.lock);
}

void log_release(bool show)
{
	pthread_mutex_lock(&held.lock);
	if (held.stream && !fclose(held.stream) && show) {
		for (size_t at = 0; at < held.size; at += strlen(held.text + at) + 1)
			deliver(held.text + at);
	}
	free(held.text);
	held.stream = NULL;
	held.text = NULL;
	pthread_mutex_unlock(&held.lock);
}

static bool repeated(const char *text)
{
	uint64_t hash = hash64(0, text, strlen(text)), now = clock_now();
	size_t index = hash % ARRAY_SIZE(recent);
	bool seen;

	pthread_mutex_lock(&recent_lock);
	seen = recent[index].hash == hash && now < recent[index].quiet_until;
	if (!seen) {
		recent[index].quiet_until = now + REPEAT_PERIOD;
		recent[index].hash = hash;
	}
	pthread_mutex_unlock(&recent_lock);
	return seen;
}

static void emit(bool may_repeat, const char *format, va_list arguments)
{
	char text[LINE_MAX_BYTES], escaped[SPOOL_LINE_MAX], *end = escaped;

	if (sink == SINK_NONE)
		return;
	vsnprintf(text, sizeof(text), format, arguments);
	if (!may_repeat && repeated(text))
		return;
	for (const unsigned char *byte = (unsigned char *)text; *byte; byte++)
		end += sprintf(end, *byte < ' ' || *byte == 0x7f ? "\\x%02x" : "%c", *byte);
	*end = '\0';

	pthread_mutex_lock(&held.lock);
	if (held.stream)
		fwrite(escaped, 1, end + 1 - escaped, held.stream);
	else
		deliver(escaped);
	pthread_mutex_unlock(&held.lock);
}

void log_line(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	emit(true, format, arguments);
	va_end(arguments);
}

void log_unless_repeated(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	emit(false, format, arguments);
	va_end(arguments);
}
