/* Splits sources, so that one connection serves all the paths of a host. */
#include "client/cli/source.h"

#include <errno.h>

int sources_check(const struct invocation *invocation, struct failure *failure)
{
	int error = 0;

	for (unsigned i = 0; i < invocation->operand_count && !error; i++)
		error = client_check_source(invocation->operands[i], failure);
	return error;
}

/* With its colon. */
static size_t host_length(const char *source)
{
	return strcspn(source, "/");
}

const char *source_path(const char *source)
{
	return source + host_length(source);
}

bool source_same_host(const char *one, const char *other)
{
	return host_length(one) == host_length(other) && !memcmp(one, other, host_length(one));
}

int sources_check_one_host(const struct invocation *invocation, struct failure *failure)
{
	int error = sources_check(invocation, failure);

	for (unsigned i = 1; i < invocation->operand_count && !error; i++) {
		if (!source_same_host(invocation->operands[0], invocation->operands[i]))
			error = fail(failure, -EINVAL,
				     "the sources are on different hosts; run one %s for each",
				     invocation->arguments[0]);
	}
	return error;
}

char *source_root(const char *source)
{
	return strndup(source, host_length(source));
}

int source_connect(const char *source, const struct options *options, struct penstock **server)
{
	char *root = source_root(source);
	int error = root ? library_connect(root, options, server)
			 : library_fail(-ENOMEM, "out of memory");

	free(root);
	return error;
}

size_t source_memory(const struct options *options)
{
	return options->memory == SETTING_UNSET ? memory_for_buffers(memory_limit())
						: options->memory;
}

int source_status(int error, struct failure *failure)
{
	log_release(!error);
	return error ? fail(failure, EXIT_FAILURE, "%s", penstock_error()) : EXIT_SUCCESS;
}
