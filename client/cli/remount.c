/* penstock remount */
#include "client/cli/command.h"
#include "client/cli/remounting.h"

static int run(struct invocation *invocation, struct failure *failure)
{
	return remounting_run(invocation->operands[0], &invocation->options, failure)
		       ? EXIT_FAILURE
		       : EXIT_SUCCESS;
}

const struct command remount_command = {
	.name = "remount",
	.synopsis = "DIR [-o OPTIONS]",
	.summary =
		"Hand the mount at DIR to this program, with changed options, while readers go on.",
	.least_operands = 1,
	.most_operands = 1,
	.run = run,
};
