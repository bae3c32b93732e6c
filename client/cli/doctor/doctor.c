/* penstock doctor: runs the checks, and gives their findings one form. */
#include "client/cli/doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>

#include "client/cli/source.h"
#include "proto/base/text.h"

#define LINE_SIZE 2048
#define PLAIN_IN_SHELL "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_"

static FILE *output;
static unsigned counts[FAILURE + 1];

static void print_rest(const char *format, va_list arguments)
{
	char text[LINE_SIZE], escaped[ESCAPED_SIZE(LINE_SIZE)];

	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): false, in a file built twice */
	vsnprintf(text, sizeof(text), format, arguments);
	text_escape(escaped, sizeof(escaped), text, true);
	fprintf(output, "%s\n", escaped);
	fflush(output);
}

void finding(enum verdict verdict, const char *topic, const char *format, ...)
{
	static const char *const names[] = { "ok", "WARN", "FAIL" };
	va_list arguments;

	counts[verdict]++;
	fprintf(output, "%-4s  %-10s  ", names[verdict], topic);
	va_start(arguments, format);
	print_rest(format, arguments);
	va_end(arguments);
}

void remedy(const char *format, ...)
{
	va_list arguments;

	fprintf(output, "%16s  ", "fix:");
	va_start(arguments, format);
	print_rest(format, arguments);
	va_end(arguments);
}

/* Only $'...' can hold an escape, so only it survives being printed. */
static struct word quoted_with_escapes(const char *escaped)
{
	struct word word = { "$'" };
	char *end = word.text + strlen(word.text);

	for (; *escaped && end < word.text + sizeof(word.text) - sizeof("\\''"); escaped++)
		end += sprintf(end, *escaped == '\'' ? "\\%c" : "%c", *escaped);
	stpcpy(end, "'");
	return word;
}

struct word quoted(const char *text)
{
	const char *quote = *text && !text[strspn(text, PLAIN_IN_SHELL)] ? "" : "'";
	struct word word;
	char *end;

	text_escape(word.text, sizeof(word.text), text, true);
	if (strcmp(word.text, text) != 0) {
		text_escape(word.text, sizeof(word.text), text, false);
		return quoted_with_escapes(word.text);
	}
	end = stpcpy(word.text, quote);
	for (; *text && end < word.text + sizeof(word.text) - sizeof("'\\'''"); text++)
		end += sprintf(end, *text == '\'' ? "'\\%c'" : "%c", *text);
	stpcpy(end, quote);
	return word;
}

void doctor_examine(FILE *stream, const char *source, struct options *options)
{
	output = stream;
	check_rdma(options);
	check_devices();
	check_system(options, source);
	if (source)
		check_server(source, options);
}

static int run(struct invocation *invocation, struct failure *failure)
{
	if (sources_check(invocation, failure))
		return EXIT_USAGE;
	doctor_examine(stdout, invocation->operand_count ? invocation->operands[0] : NULL,
		       &invocation->options);
	printf("\n%u ok, %u to look at, %u failed\n", counts[FINE], counts[WARNING],
	       counts[FAILURE]);
	failure->text[0] = '\0';
	return counts[FAILURE] ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command doctor_command = {
	.name = "doctor",
	.synopsis = "[HOST:/] [-o OPTIONS]",
	.summary = "Check this host, and the way to a server, and say how to fix what is wrong.",
	.most_operands = 1,
	.run = run,
};
