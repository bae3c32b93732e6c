/* Fetches figures: from a mount by an ioctl, and from a server by a STATS request. */
#include <errno.h>
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "client/cli/stats/stats.h"
#include "client/fs/report.h"

#define PATIENCE (5 * SECOND)
#define TRIES_MAX 100

static int read_pages(int fd, char *text)
{
	struct report_page page = {};
	size_t length = 0, more;

	fgetxattr(fd, REPORT_TOKEN, page.text, sizeof(page.text));
	do {
		page.offset = length;
		if (ioctl(fd, REPORT_IOCTL, &page))
			return -errno;
		more = strnlen(page.text, MIN(sizeof(page.text), REPORT_SIZE_MAX - length));
		memcpy(text + length, page.text, more);
		length += more;
	} while (more);
	text[length] = '\0';
	return 0;
}

static int read_report(int fd, char *text)
{
	int error = -ESTALE;

	for (unsigned tries = 0; error == -ESTALE && tries < TRIES_MAX; tries++)
		error = read_pages(fd, text);
	return error;
}

/* The directory is open only for this moment, so that watching a mount does not keep it busy. */
static int ask_mount(const char *directory, char **text, struct failure *failure)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC | REPORT_OPEN_FLAG), error = 0;

	if (fd < 0)
		return fail(failure, -errno, "cannot open %s: %m; name a mount, or HOST:/",
			    directory);
	*text = malloc(REPORT_SIZE_MAX + 1);
	if (!*text)
		error = fail(failure, -ENOMEM, "out of memory");
	else if (read_report(fd, *text))
		error = fail(failure, -ENOTTY, "%s is not a Penstock mount; name one, or HOST:/",
			     directory);
	close(fd);
	return error;
}

static int ask_server(struct target *target, char **text, struct failure *failure)
{
	struct options *options = target->options;
	int error = 0;

	options->timeout = MIN(options->timeout ?: PATIENCE, PATIENCE);
	log_hold(); /* how this connection travels is of no interest */
	if (!target->server)
		error = source_connect(target->name, options, &target->server);
	error = error ?: library_report(target->server, text);
	if (error) {
		failure_set(failure, "%s", penstock_error());
		target_close(target);
	}
	log_release(false);
	return error;
}

int target_ask(struct target *target, struct figures *figures, struct failure *failure)
{
	char *text = NULL;
	int error = client_check_source(target->name, failure)
			    ? ask_mount(target->name, &text, failure)
			    : ask_server(target, &text, failure);

	figures_destroy(figures);
	if (!error && !figures_decode(figures, text))
		error = fail(failure, -EPROTO, "%s sent a malformed report; upgrade the older end",
			     target->name);
	if (!error && !figures->source[0])
		text_escape(figures->source, sizeof(figures->source), target->name, false);
	free(text);
	return error;
}

void target_close(struct target *target)
{
	penstock_disconnect(target->server);
	target->server = NULL;
}
