/* penstock mount */
#include "client/cli/command.h"
#include "client/cli/mounting.h"

struct flags {
	bool foreground;
};

static int run(struct invocation *invocation, struct failure *failure)
{
	const struct flags *flags = invocation->flags;

	if (client_check_source(invocation->operands[0], failure))
		return EXIT_USAGE;
	return mounting_run(invocation->operands[0], invocation->operands[1], &invocation->options,
			    flags->foreground ? MOUNTING_FOREGROUND : MOUNTING_DAEMON, failure)
		       ? EXIT_FAILURE
		       : EXIT_SUCCESS;
}

const struct command mount_command = {
	.name = "mount",
	.synopsis = "HOST:/[PATH] DIR [-f] [-o OPTIONS]",
	.summary = "Show a server's exports, or a part of one, read-only at DIR. -f stays in the "
		   "foreground.",
	.least_operands = 2,
	.most_operands = 2,
	.flags =
		(const struct setting[]){
			{ "foreground", SETTING_FLAG, offsetof(struct flags, foreground) },
			{},
		},
	.flags_size = sizeof(struct flags),
	.short_flags = "f",
	.run = run,
};
