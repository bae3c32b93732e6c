/* Finds the keeper, sends it this program, and waits for the result. Nothing goes through FUSE. */
#include "client/cli/remounting.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "client/fuse/control.h"
#include "client/fuse/message.h"
#include "client/fuse/mount_point.h"
#include "client/fuse/role.h"

/* One that has just died is being replaced. */
#define KEEPER_PATIENCE SECOND
#define KEEPER_PAUSE (20 * MILLISECOND)
#define ANSWER_PATIENCE (90 * SECOND)

static int find_keeper(const char *directory, struct failure *failure)
{
	uint64_t deadline = clock_now() + KEEPER_PATIENCE;
	dev_t device = mount_point_device(directory);
	int keeper;

	if (!device)
		return fail(failure, -errno, "%m");
	while ((keeper = control_connect(device)) == -ENOENT && clock_now() < deadline)
		usleep(KEEPER_PAUSE / MICROSECOND);
	if (keeper == -ENOTTY)
		return fail(failure, keeper, "it is not a Penstock mount");
	if (keeper == -EPERM)
		return fail(failure, keeper, "only root and the user who mounted it may do that");
	if (keeper < 0)
		return fail(
			failure, keeper,
			"it has no keeper here, and is left alone: it was made by Penstock 0.1.0 "
			"or in another network namespace, or it is dead; unmount it and mount it "
			"again");
	return keeper;
}

static int ask(int keeper, const struct options *options, struct failure *failure)
{
	struct message message;
	int error = options_describe(options, message.text, sizeof(message.text), failure), program;

	if (error)
		return error;
	program = open(OWN_PROGRAM, O_PATH | O_CLOEXEC);
	if (program < 0)
		return fail(failure, -errno, "cannot open " OWN_PROGRAM ": %m");
	error = message_send(keeper, 0, message.text, &program, 1);
	close(program);
	error = error == -EPIPE ? -ECONNRESET : error;
	error = error ?: message_receive(keeper, &message, ANSWER_PATIENCE);
	if (error)
		return fail(failure, error, "its keeper %s; try again",
			    error == -ETIMEDOUT ? "does not answer" : "has ended meanwhile");
	return message.error ? fail(failure, -ECANCELED, "%s", message.text) : 0;
}

static int attempt(const char *directory, const struct options *options, struct failure *failure)
{
	int keeper = find_keeper(directory, failure);
	int error = keeper < 0 ? keeper : ask(keeper, options, failure);

	if (keeper >= 0)
		close(keeper);
	return error;
}

/* Each remount that is ahead of ours replaces the keeper, and with it the line in which we wait. */
int remounting_run(const char *directory, const struct options *options, struct failure *failure)
{
	uint64_t deadline = clock_now() + ANSWER_PATIENCE;
	int error;

	do
		error = attempt(directory, options, failure);
	while (error == -ECONNRESET && clock_now() < deadline);
	return error ? fail(failure, error, "cannot remount %.200s: %s", directory, failure->text)
		     : 0;
}
