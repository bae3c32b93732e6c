/* penstock: finds the subcommand, parses its arguments, and reports its failure. */
#include <errno.h>
#include <stdio.h>

#include "client/cli/command.h"
#include "client/fuse/successor.h"

#define FLAGS_MAX 16

static const struct command *const commands[] = {
	&mount_command, &remount_command, &cat_command,   &ls_command,     &bench_command,
	&stats_command, &doctor_command,  &check_command, &keygen_command,
};

static const char options_help[] =
	"Options for -o, separated by commas:\n"
	"  depth=N             most reads of up to 1 MiB in flight (64; more on fast rails)\n"
	"  readahead=SIZE      most that one stream reads ahead; 0 is off (up to depth)\n"
	"  memory=SIZE         all data buffers (2M for each of depth)\n"
	"  threads=N, cpus=LIST, poll=USEC\n"
	"                      workers, their cores, how long they spin (from the machine)\n"
	"  transport=auto|rdma|tcp, port=N (7440), key=FILE, tos=N\n"
	"  rail=ADDR[@LOCAL]   one more address of the same server; repeatable\n"
	"  cache=auto|none|always\n"
	"                      use of the page cache (auto)\n"
	"  attr_timeout=SECS   how long names and attributes are trusted (1); immutable: for ever\n"
	"  negative_timeout=SECS\n"
	"                      how long a missing name is trusted (0)\n"
	"  timeout=SECS        how long a request waits before EIO; 0 is for ever (900)\n"
	"  wait=SECS           how long mounting waits for a server that is not up (0)\n"
	"  checksum=auto|on|off\n"
	"                      CRC32C of all data (on for TCP, off for RDMA)\n"
	"  uid=N, gid=N, mode=OCTAL\n"
	"                      owner and permission bits shown in place of the server's\n";

static int show_help(const struct command *only)
{
	puts("Usage:");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!only || only == commands[i])
			printf("  penstock %s %s\n      %s\n", commands[i]->name,
			       commands[i]->synopsis, commands[i]->summary);
	}
	printf("\n%s", options_help);
	return EXIT_SUCCESS;
}

static int show_version(void)
{
	puts("penstock " PENSTOCK_VERSION);
	return EXIT_SUCCESS;
}

/* Returns 'h' or 'V' if that is all to do, 0, or an error. */
static int parse_flags(const struct command *command, int count, char **arguments,
		       struct invocation *invocation, struct failure *failure)
{
	struct option options[FLAGS_MAX] = { { "help", 0, NULL, 'h' },
					     { "version", 0, NULL, 'V' } };
	const struct setting *flags = command->flags;
	int found, index, error = 0;
	char shorts[32];

	snprintf(shorts, sizeof(shorts), ":ho:%s", command->short_flags ?: "");
	for (size_t i = 0; flags && flags[i].name; i++)
		options[2 + i] = (struct option){ flags[i].name, flags[i].kind != SETTING_FLAG };

	while (!error && (found = getopt_long(count, arguments, shorts, options, &index)) != -1) {
		const struct setting *flag = found || !flags ? flags : &flags[index - 2];

		if (found == 'h' || found == 'V')
			return found;
		if (found == ':' || found == '?')
			return fail(failure, -EINVAL, "%s %s; see penstock %s --help",
				    found == ':' ? "no value for" : "unknown option",
				    found == '?' && optopt ? (char[]){ '-', (char)optopt, '\0' }
							   : arguments[optind - 1],
				    command->name);
		if (found == 'o') {
			error = options_parse(&invocation->options, optarg, failure);
			continue;
		}
		/* NOLINTNEXTLINE(*NullDereference): each short flag is in the table */
		while (flag && found && flag->name[0] != found)
			flag++;
		error = setting_parse(flag, invocation->flags, optarg, failure);
	}
	return error;
}

static int invoke(const struct command *command, int count, char **arguments,
		  struct failure *failure)
{
	struct invocation invocation = { .flags = calloc(1, command->flags_size + 1) };
	int status;

	if (!invocation.flags)
		return fail(failure, EXIT_FAILURE, "out of memory");
	if (command->defaults)
		memcpy(invocation.flags, command->defaults, command->flags_size);
	options_init(&invocation.options);
	status = parse_flags(command, count, arguments, &invocation, failure);
	invocation.arguments = arguments;
	invocation.operands = arguments + optind;
	invocation.operand_count = count - optind;

	if (status)
		status = status == 'h'   ? show_help(command)
			 : status == 'V' ? show_version()
					 : EXIT_USAGE;
	else if (invocation.operand_count < command->least_operands ||
		 invocation.operand_count > command->most_operands)
		status = fail(failure, EXIT_USAGE, "usage: penstock %s %s", command->name,
			      command->synopsis);
	else
		status = command->run(&invocation, failure);

	if (command->flags)
		settings_free(command->flags, invocation.flags);
	free(invocation.flags);
	options_destroy(&invocation.options);
	return status;
}

static int dispatch(int count, char **arguments, struct failure *failure)
{
	const char *name = count > 1 ? arguments[1] : "";

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(name, commands[i]->name))
			return invoke(commands[i], count - 1, arguments + 1, failure);
	}
	if (!strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help"))
		return show_help(NULL);
	if (!strcmp(name, "--version"))
		return show_version();
	if (count < 2)
		return fail(failure, EXIT_USAGE, "no command given; see penstock --help");
	return fail(failure, EXIT_USAGE, "unknown command '%.200s'; see penstock --help", name);
}

int main(int argc, char **argv)
{
	struct failure failure = {};
	int status;

	log_to_stderr("penstock");
	successor_run_if_asked(argc, argv);
	status = dispatch(argc, argv, &failure);
	if (!status && fflush(stdout))
		status = fail(&failure, EXIT_FAILURE, "cannot write the output: %m");
	if (status && failure.text[0])
		log_line("%s", failure.text);
	return status;
}
