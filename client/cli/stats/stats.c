/* penstock stats: once as a table or as JSON, again and again on the screen, or for Prometheus. */
#include "client/cli/stats/stats.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define TABLE_ROWS 10
/* What a table needs beside the rows of its groups, of which four at most have any. */
#define FIXED_LINES 16
#define GROUPS_SHOWN 4

#define TOP_LEFT "\033[H"
#define CLEAR_LINE "\033[2K"
#define CLEAR_BELOW "\033[J"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

struct flags {
	bool json, watch;
	char *listen;
	uint64_t interval;
};

static void rest(uint64_t time)
{
	nanosleep(&(struct timespec){ (time_t)(time / SECOND), (long)(time % SECOND) }, NULL);
}

static int show_json(struct target *target, struct failure *failure)
{
	struct figures figures = {};
	int error = target_ask(target, &figures, failure);
	char *text = error ? NULL : figures_encode(&figures, SIZE_MAX);

	if (text)
		puts(text);
	else if (!error)
		error = fail(failure, -ENOMEM, "out of memory");
	free(text);
	figures_destroy(&figures);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int show_table(struct target *target, uint64_t interval, struct failure *failure)
{
	struct figures before = {}, now = {};
	int error = target_ask(target, &before, failure);

	if (!error) {
		rest(interval);
		error = target_ask(target, &now, failure);
	}
	if (!error)
		table_print(stdout, &now, &before, false, TABLE_ROWS);
	figures_destroy(&before);
	figures_destroy(&now);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Paints over the last frame, and leaves the terminal as it was, so that any signal may end us. */
static void paint(char *frame, unsigned height)
{
	fputs(TOP_LEFT WRAP_OFF, stdout);
	for (unsigned i = 1; i < height && frame && *frame; i++)
		printf(CLEAR_LINE "%s\n", strsep(&frame, "\n"));
	fputs(WRAP_ON CLEAR_BELOW, stdout);
}

/* Shows @trouble in place of the figures, unless that is NULL. */
static void show_frame(const struct figures *now, const struct figures *before, const char *trouble)
{
	struct winsize window = {};
	bool on_screen = !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) && window.ws_row;
	int rows = on_screen ? MAX((window.ws_row - FIXED_LINES) / GROUPS_SHOWN, 2) : TABLE_ROWS;
	char *frame = NULL, line[FIGURES_NAME_SIZE];
	size_t size;
	FILE *output = open_memstream(&frame, &size);

	if (!output)
		return;
	if (trouble) {
		text_escape(line, sizeof(line), trouble, false);
		fprintf(output, "%s\n", line);
	} else {
		table_print(output, now, before, true, rows);
	}
	fclose(output);
	if (on_screen)
		paint(frame, window.ws_row);
	else
		puts(frame);
	free(frame);
}

static int watch(struct target *target, uint64_t interval, struct failure *failure)
{
	static char whole_frame[256 * KIB];
	struct figures samples[2] = {};
	int error = target_ask(target, &samples[0], failure);

	setvbuf(stdout, whole_frame, _IOFBF, sizeof(whole_frame));
	for (unsigned turn = 1; !error; turn ^= 1) {
		rest(interval);
		show_frame(&samples[turn], &samples[!turn],
			   target_ask(target, &samples[turn], failure) ? failure->text : NULL);
		if (fflush(stdout))
			error = fail(failure, -EIO, "cannot write the output: %m");
	}
	figures_destroy(&samples[0]);
	figures_destroy(&samples[1]);
	return EXIT_FAILURE;
}

/* Nothing needs saving, and the main thread may be stuck on a mount that hangs. */
static void leave(int number)
{
	_exit(EXIT_SUCCESS);
}

static int run(struct invocation *invocation, struct failure *failure)
{
	struct target target = { invocation->operands[0], &invocation->options };
	const struct flags *flags = invocation->flags;
	int status;

	if (flags->json + flags->watch + (flags->listen != NULL) > 1)
		return fail(failure, EXIT_USAGE, "give only one of --json, --watch and --listen");
	if (flags->interval < MILLISECOND)
		return fail(failure, EXIT_USAGE, "--interval must be 0.001 seconds or more");
	if (flags->watch || flags->listen) {
		signal(SIGINT, leave);
		signal(SIGTERM, leave);
	}
	if (flags->listen)
#ifdef HAVE_MICROHTTPD
		status = prometheus_serve(&target, flags->listen, failure);
#else
		status = fail(failure, EXIT_FAILURE,
			      "this build lacks --listen; build with libmicrohttpd");
#endif
	else if (flags->watch)
		status = watch(&target, flags->interval, failure);
	else if (flags->json)
		status = show_json(&target, failure);
	else
		status = show_table(&target, flags->interval, failure);
	target_close(&target);
	return status;
}

#define AT(field) offsetof(struct flags, field)

const struct command stats_command = {
	.name = "stats",
	.synopsis = "DIR|HOST:/ [--json | --watch | --listen ADDR:PORT] [--interval SECS] "
		    "[-o OPTIONS]",
	.summary = "Show what a mount or a server does; --listen serves it to Prometheus.",
	.least_operands = 1,
	.most_operands = 1,
	.flags =
		(const struct setting[]){
			{ "json", SETTING_FLAG, AT(json) },
			{ "watch", SETTING_FLAG, AT(watch) },
			{ "listen", SETTING_TEXT, AT(listen) },
			{ "interval", SETTING_SECONDS, AT(interval), 0, 3600 },
			{},
		},
	.flags_size = sizeof(struct flags),
	.defaults = &(const struct flags){ .interval = SECOND },
	.run = run,
};
