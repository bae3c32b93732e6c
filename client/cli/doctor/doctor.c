/* penstock doctor: runs the checks, and gives their findings one form. */
#include "client/cli/doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>

#include "client/cli/source.h"
#include "proto/base/text.h"

#define LINE_SIZE 2048
#define PLAIN_IN_SHELL "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_"

static unsigned counts[FAILURE + 1];

static void print_rest(const char *format, va_list arguments)
{
	char text[LINE_SIZE], escaped[ESCAPED_SIZE(LINE_SIZE)];

	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): false, in a file built twice */
	vsnprintf(text, sizeof(text), format, arguments);
	text_escape(escaped, sizeof(escaped), text, true);
	puts(escaped);
	fflush(stdout);
}

void finding(enum verdict verdict, const char *topic, const char *format, ...)
{
	static const char *const names[] = { "ok", "WARN", "FAIL" };
	va_list arguments;

	counts[verdict]++;
	printf("%-4s  %-10s  ", names[verdict], topic);
	va_start(arguments, format);
	print_rest(format, arguments);
	va_end(arguments);
}

void remedy(const char *format, ...)
{
	va_list arguments;

	printf("%16s  ", "fix:");
	va_start(arguments, format);
	print_rest(format, arguments);
	va_end(arguments);
}

struct word quoted(const char *text)
{
	const char *quote = *text && !text[strspn(text, PLAIN_IN_SHELL)] ? "" : "'";
	struct word word;
	char *end = stpcpy(word.text, quote);

	for (; *text && end < word.text + sizeof(word.text) - sizeof("'\\'''"); text++)
		end += sprintf(end, *text == '\'' ? "'\\%c'" : "%c", *text);
	stpcpy(end, quote);
	return word;
}

static int run(struct invocation *invocation, struct failure *failure)
{
	if (sources_check(invocation, failure))
		return EXIT_USAGE;
	check_rdma(&invocation->options);
	check_devices();
	check_system(&invocation->options, invocation->operand_count);
	if (invocation->operand_count)
		check_server(invocation->operands[0], &invocation->options);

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
