/* libpenstock's servers, and the line that says what failed. */
#include "client/lib/library.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/remote/resolve.h"

_Thread_local struct failure library_failure;

const char *penstock_version(void)
{
	return PENSTOCK_VERSION;
}

const char *penstock_error(void)
{
	return library_failure.text;
}

int library_explain(const struct penstock *server, const char *path, int error)
{
	return error < 0 ? explain_path_error(&library_failure, server->client, path, error)
			 : error;
}

int library_check_process(const struct penstock *server)
{
	if (server->process == getpid())
		return 0;
	return library_fail(-ECHILD, "the connection to %s was made before a fork; make a new one",
			    server->client->routes[0].name);
}

/* librdmacm opens each device once for good, and a child inherits that without its doorbells. */
static int avoid_inherited_rdma(struct options *options)
{
	static _Atomic pid_t rdma_process;
	pid_t first = 0;

	if (options->transport == TRANSPORT_TCP ||
	    atomic_compare_exchange_strong(&rdma_process, &first, getpid()) || first == getpid())
		return 0;
	if (options->transport == TRANSPORT_RDMA)
		return library_fail(-ECHILD, "RDMA was in use before the fork; connect only after "
					     "it, or let the parent use transport=tcp");
	options->transport = TRANSPORT_TCP;
	return 0;
}

static void destroy(struct penstock *server)
{
	contexts_destroy(server);
	client_destroy(server->client);
	free(server);
}

int library_connect_needing(const char *source, const struct options *options, uint32_t needs,
			    struct penstock **result)
{
	struct penstock *server = calloc(1, sizeof(*server));
	struct penstock_attributes root;
	struct options own;
	int error;

	if (!server)
		return library_fail(-ENOMEM, "out of memory");
	server->process = getpid();
	pthread_mutex_init(&server->region_lock, NULL);
	pthread_mutex_init(&server->context_lock, NULL);
	pthread_cond_init(&server->context_freed, NULL);
	list_init(&server->free_contexts);

	error = options_copy(&own, options) ? library_fail(-ENOMEM, "out of memory")
					    : avoid_inherited_rdma(&own);
	error = error ?: client_create(&server->client, source, &own, &library_failure);
	options_destroy(&own);
	if (!error)
		server->client->needs = needs;
	error = error ?: contexts_init(server);
	if (!error && *server->client->path)
		error = penstock_stat(server, "", &root);
	if (error)
		destroy(server);
	else
		*result = server;
	return error;
}

int library_connect(const char *source, const struct options *options, struct penstock **server)
{
	return library_connect_needing(source, options, 0, server);
}

int penstock_connect(const char *source, const char *list, struct penstock **server)
{
	struct options options;
	int error;

	options_init(&options);
	error = options_parse(&options, list ?: "", &library_failure);
	error = error ?: library_connect(source, &options, server);
	options_destroy(&options);
	return error;
}

int penstock_disconnect(struct penstock *server)
{
	if (!server || library_check_process(server))
		return 0;
	if (server->handles)
		return library_fail(-EBUSY, "%u files and queues of %s are open; close them first",
				    server->handles, server->client->routes[0].name);
	destroy(server);
	return 0;
}

const char *penstock_transport(const struct penstock *server)
{
	return route_state_name(client_state(server->client));
}
