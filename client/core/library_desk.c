/* The pool of desks. It grows with the number of threads that are in a blocking call at once. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/core/library.h"

#define DESKS_MAX 32
#define BUFFER_MIN (64 * KIB)
#define BUFFER_MAX (4 * MIB)

/* What all desks together may pin. Most of the memlock limit is left to the caller. */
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

	return server->desk_count <
	       MIN(budget / (buffer_size(budget) + LINK_PINNED_SIZE), DESKS_MAX);
}

static void destroy(struct penstock *server, struct desk *desk)
{
	library_queue_destroy(desk->queue);
	if (desk->region >= 0)
		penstock_unregister(server, desk->buffer);
	free(desk->buffer);
	free(desk);
}

static int create(struct penstock *server, struct desk **result)
{
	struct desk *desk = calloc(1, sizeof(*desk));
	int error;

	if (!desk)
		return library_fail(-ENOMEM, "out of memory");
	error = library_queue_create(server, &desk->queue);
	if (error) {
		free(desk);
		return error;
	}
	desk->size = buffer_size(pinning_budget(server));
	desk->buffer = aligned_alloc(getpagesize(), desk->size);
	desk->region = desk->buffer ? region_add(server, desk->buffer, desk->size)
				    : library_fail(-ENOMEM, "out of memory");
	error = MIN(desk->region, 0);
	if (error)
		destroy(server, desk);
	else
		*result = desk;
	return error;
}

struct desk *desk_take(struct penstock *server)
{
	struct desk *desk = NULL;

	pthread_mutex_lock(&server->desk_lock);
	if (list_empty(&server->free_desks) && may_grow(server)) {
		server->desk_count++;
		pthread_mutex_unlock(&server->desk_lock);
		if (!create(server, &desk))
			return desk;
		/* The server may be away. The desks that exist know how to wait for it. */
		pthread_mutex_lock(&server->desk_lock);
		server->desk_count--;
	}
	while (!(desk = list_pop(&server->free_desks, struct desk, link)))
		pthread_cond_wait(&server->desk_freed, &server->desk_lock);
	pthread_mutex_unlock(&server->desk_lock);
	return desk;
}

void desk_give_back(struct desk *desk)
{
	struct penstock *server = desk->queue->server;

	pthread_mutex_lock(&server->desk_lock);
	list_prepend(&server->free_desks, &desk->link);
	pthread_cond_signal(&server->desk_freed);
	pthread_mutex_unlock(&server->desk_lock);
}

int desks_init(struct penstock *server)
{
	struct desk *desk;
	int error = create(server, &desk);

	if (error)
		return error;
	server->desk_count = 1;
	desk_give_back(desk);
	return 0;
}

void desks_destroy(struct penstock *server)
{
	struct desk *desk;

	while ((desk = list_pop(&server->free_desks, struct desk, link)))
		destroy(server, desk);
}
