/* penstock stats */
#include <errno.h>
#include <fcntl.h>
#include <json-c/json.h>
#include <stdio.h>
#include <unistd.h>

#include "client/cli/source.h"
#include "client/mount/report.h"

struct flags {
	bool json;
};

static int ask_mount(const char *directory, FILE *report, struct failure *failure)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC), error = 0;
	struct report_page page = {};

	if (fd < 0)
		return fail(failure, -errno, "cannot open %s: %m", directory);
	while (!(error = ioctl(fd, REPORT_IOCTL, &page)) && page.text[0])
		page.offset += fprintf(report, "%s", page.text);
	close(fd);
	return error ? fail(failure, -ENOTTY, "%s is not a Penstock mount; name one, or HOST:/",
			    directory)
		     : 0;
}

static int ask(struct invocation *invocation, FILE *report, struct failure *failure)
{
	const char *target = invocation->operands[0];
	struct penstock *server = NULL;
	char *text = NULL;
	int error;

	if (client_check_source(target, failure))
		return ask_mount(target, report, failure);
	error = source_connect(target, &invocation->options, &server)
			?: library_report(server, &text);
	if (!error)
		fputs(text, report);
	free(text);
	penstock_disconnect(server);
	return error ? fail(failure, error, "%s", penstock_error()) : 0;
}

static int run(struct invocation *invocation, struct failure *failure)
{
	const struct flags *flags = invocation->flags;
	json_object *document = NULL;
	char *text = NULL;
	size_t size;
	FILE *report = open_memstream(&text, &size);
	int error =
		report ? ask(invocation, report, failure) : fail(failure, -ENOMEM, "out of memory");

	if (report)
		fclose(report);
	if (!error && !(document = json_tokener_parse(text)))
		error = fail(failure, -EPROTO, "%s sent a malformed report",
			     invocation->operands[0]);
	if (!error)
		puts(json_object_to_json_string_ext(
			document, JSON_C_TO_STRING_NOSLASHESCAPE |
					  (flags->json ? 0 : JSON_C_TO_STRING_PRETTY)));
	json_object_put(document);
	free(text);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command stats_command = {
	.name = "stats",
	.synopsis = "DIR|HOST:/ [-o OPTIONS] [--json]",
	.summary = "Show the counters of a mount or a server.",
	.least_operands = 1,
	.most_operands = 1,
	.flags =
		(const struct setting[]){
			{ "json", SETTING_FLAG, offsetof(struct flags, json) },
			{},
		},
	.flags_size = sizeof(struct flags),
	.run = run,
};
