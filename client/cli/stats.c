/* penstock stats */
#include <errno.h>
#include <fcntl.h>
#include <json-c/json.h>
#include <stdio.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "client/core/queue.h"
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

static int ask_server(struct client *client, FILE *report, struct failure *failure)
{
	static char text[WIRE_BLOCK_SIZE];
	struct request request = { WIRE_STATS, .length = sizeof(text), .buffer = text, .path = "" };
	struct queue *queue = NULL;
	struct loop loop;
	int error = loop_init(&loop, 0);

	if (error)
		return fail(failure, error, "cannot start: %s", strerror(-error));
	request.region = client_register(client, text, sizeof(text), failure);
	error = MIN(request.region, 0) ?: queue_create(&queue, client, &loop, 1, failure);
	error = error ?: queue_connect(queue, failure);
	if (!error && queue_call(queue, &request))
		error = fail(failure, request.error, "%s: %s", client->source,
			     strerror(-request.error));
	fwrite(text, 1, request.received, report);
	queue_destroy(queue);
	loop_destroy(&loop);
	return error;
}

static int ask(struct invocation *invocation, FILE *report, struct failure *failure)
{
	const char *target = invocation->operands[0];
	struct client *client = NULL;
	int error;

	if (client_check_source(target, failure))
		return ask_mount(target, report, failure);
	error = client_create(&client, target, &invocation->options, failure)
			?: ask_server(client, report, failure);
	client_destroy(client);
	return error;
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
