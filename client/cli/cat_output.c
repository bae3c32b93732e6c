/* Writes to standard output whatever kind of descriptor it is, and shows how far that has come. */
#include "client/cli/cat_output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "client/lib/library.h"

void output_begin(struct output *output)
{
	uint64_t now = clock_now();

	*output = (struct output){
		.started_at = now,
		.shown_at = now,
		/* The line would be drawn over the data. */
		.shows_progress = isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO),
	};
	if (fcntl(STDOUT_FILENO, F_GETPIPE_SZ) < (int)WIRE_BLOCK_SIZE)
		fcntl(STDOUT_FILENO, F_SETPIPE_SZ, WIRE_BLOCK_SIZE);
}

/* The cursor stays at the start of the line, so that a message takes its place. */
static void show(struct output *output, uint64_t now, const char *ending)
{
	double mebibytes = (double)output->written / MIB;
	double seconds = (double)MAX(now - output->started_at, 1) / SECOND;
	char share[64] = "";

	if (output->expected)
		snprintf(share, sizeof(share), " of %.1f (%.0f%%)", (double)output->expected / MIB,
			 100 * (double)output->written / (double)output->expected);
	fprintf(stderr, "%.1f MiB%s in %.1f s, %.1f MiB/s\033[K%s", mebibytes, share, seconds,
		mebibytes / seconds, ending);
	output->shown_at = now;
}

void output_refresh(struct output *output)
{
	uint64_t now = clock_now();

	if (output->shows_progress &&
	    now - output->shown_at >= OUTPUT_REFRESH_MILLISECONDS * MILLISECOND)
		show(output, now, "\r");
}

int output_write(struct output *output, const char *bytes, size_t length)
{
	while (length) {
		ssize_t written = write(STDOUT_FILENO, bytes, length);

		if (written < 0 && errno != EAGAIN && errno != EINTR)
			return library_fail(-errno, "cannot write the output: %m");
		if (written < 0) {
			poll(&(struct pollfd){ STDOUT_FILENO, POLLOUT }, 1, -1);
			continue;
		}
		bytes += written;
		length -= written;
		output->written += written;
	}
	output_refresh(output);
	return 0;
}

void output_end(struct output *output)
{
	if (output->shows_progress && output->written)
		show(output, clock_now(), "\n");
}
