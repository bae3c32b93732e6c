/* penstock keygen */
#include "client/cli/command.h"

static int run(struct invocation *invocation, struct failure *failure)
{
	return key_create(invocation->operands[0], failure) ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command keygen_command = {
	.name = "keygen",
	.synopsis = "FILE",
	.summary = "Write a new key, for the server and its clients to share.",
	.least_operands = 1,
	.most_operands = 1,
	.run = run,
};
