/* Formats log lines and sends them to stderr or syslog. */
#include "proto/base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "proto/base/clock.h"
#include "proto/base/hash.h"

#define LINE_MAX_BYTES 1024
#define REPEAT_PERIOD (60 * SECOND)

static _Atomic enum {
	SINK_NONE,
	SINK_STDERR,
	SINK_SYSLOG
} sink;
static const char *program_name;

static pthread_mutex_t recent_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	uint64_t hash, quiet_until;
} recent[256];

static struct {
	pthread_mutex_t lock;
	FILE *stream;
	char *text;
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
	if (held.stream && !fclose(held.stream) && show)
		fputs(held.text, stderr);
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
	char text[LINE_MAX_BYTES], escaped[4 * LINE_MAX_BYTES], *end = escaped;

	if (sink == SINK_NONE)
		return;
	vsnprintf(text, sizeof(text), format, arguments);
	if (!may_repeat && repeated(text))
		return;
	for (const unsigned char *byte = (unsigned char *)text; *byte; byte++)
		end += sprintf(end, *byte < ' ' || *byte == 0x7f ? "\\x%02x" : "%c", *byte);
	*end = '\0';

	pthread_mutex_lock(&held.lock);
	if (sink == SINK_SYSLOG)
		syslog(LOG_NOTICE, "%s", escaped);
	else
		fprintf(held.stream ?: stderr, "%s: %s\n", program_name, escaped);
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
