/* A context is the queue and buffer of one blocking call. There are as many as calls at once. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/library.h"

#define CONTEXTS_MAX 32
#define BUFFER_MIN (64 * KIB)
#define BUFFER_MAX (4 * MIB)

/* What all contexts together may pin. Most of the memlock limit is left to the caller. */
static size_t pinning_budget(const struct penstock *server)
{
	return client_state(server->client) == ROUTE_RDMA ? memlock_limit() / 4 : SIZE_MAX;
}

static size_t buffer_size(size_t budget)
{
	return power_of_two_within(MAX(MIN(budget / 8, BUFFER_MAX), BUFFER_MIN));
}

static bool may_grow(const struct penstock *server)
{
	size_t budget = pinning_budget(server);
	size_t link_size = link_pinned_size(client_window(&server->client->options));

	return server->context_count <
	       MIN(budget / (buffer_size(budget) + link_size), CONTEXTS_MAX);
}

static void destroy(struct penstock *server, struct context *context)
{
	library_queue_destroy(context->queue);
	if (context->region >= 0)
		penstock_unregister(server, context->buffer);
	free(context->buffer);
	free(context);
}

static int create(struct penstock *server, struct context **result)
{
	struct context *context = calloc(1, sizeof(*context));
	int error;

	if (!context)
		return library_fail(-ENOMEM, "out of memory");
	error = library_queue_create(server, &context->queue);
	if (error) {
		free(context);
		return error;
	}
	context->size = buffer_size(pinning_budget(server));
	context->buffer = aligned_alloc(getpagesize(), context->size);
	context->region = context->buffer ? region_add(server, context->buffer, context->size)
					  : library_fail(-ENOMEM, "out of memory");
	error = MIN(context->region, 0);
	if (error)
		destroy(server, context);
	else
		*result = context;
	return error;
}

struct context *context_take(struct penstock *server)
{
	struct context *context = NULL;

	pthread_mutex_lock(&server->context_lock);
	if (list_empty(&server->free_contexts) && may_grow(server)) {
		server->context_count++;
		pthread_mutex_unlock(&server->context_lock);
		if (!create(server, &context))
			return context;
		/* The server may be away. The contexts that exist know how to wait for it. */
		pthread_mutex_lock(&server->context_lock);
		server->context_count--;
	}
	while (!(context = list_pop(&server->free_contexts, struct context, entry)))
		pthread_cond_wait(&server->context_freed, &server->context_lock);
	pthread_mutex_unlock(&server->context_lock);
	return context;
}

void context_give_back(struct context *context)
{
	struct penstock *server = context->queue->server;

	pthread_mutex_lock(&server->context_lock);
	list_prepend(&server->free_contexts, &context->entry);
	pthread_cond_signal(&server->context_freed);
	pthread_mutex_unlock(&server->context_lock);
}

int contexts_init(struct penstock *server)
{
	struct context *context;
	int error = create(server, &context);

	if (error)
		return error;
	server->context_count = 1;
	context_give_back(context);
	return 0;
}

void contexts_destroy(struct penstock *server)
{
	struct context *context;

	while ((context = list_pop(&server->free_contexts, struct context, entry)))
		destroy(server, context);
}
