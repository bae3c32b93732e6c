/* Parses the source, and keeps what all queues must agree on: which server it is, and the log. */
#include "client/remote/client.h"

#include <errno.h>
#include <stdlib.h>

#include "proto/base/arena.h"

/* The colon that ends HOST, which may itself be [IPv6] or have a port. */
static const char *end_of_host(const char *source)
{
	const char *slash = strchrnul(source, '/');

	if (source[0] == '[' && !memchr(source, ']', slash - source))
		return NULL;
	return slash > source + 1 && slash[-1] == ':' ? slash - 1 : NULL;
}

int client_check_source(const char *source, struct failure *failure)
{
	if (end_of_host(source))
		return 0;
	return fail(failure, -EINVAL, "'%.300s' is not a source; write HOST:/ or HOST:/PATH",
		    source);
}

static int resume_route(struct route *route, const struct route_seed *seed)
{
	memcpy(route->remote, seed->remote, sizeof(route->remote));
	route->local = seed->local;
	route->remote_count = seed->remote_count;
	route->state = seed->state;
	route->fallback_explained = seed->state == ROUTE_TCP;
	return 0;
}

/* @text is ADDRESS or ADDRESS@LOCAL. */
static int add_route(struct client *client, const char *text, size_t length,
		     const struct client_seed *seed, struct failure *failure)
{
	struct route *route = &client->routes[client->route_count++];
	char *local;
	int count = 0;

	route->state = ROUTE_UNTRIED;
	route->trusted = route == client->routes;
	local = route->name = strndup(text, length);
	if (!route->name)
		return fail(failure, -ENOMEM, "out of memory");
	strsep(&local, "@");
	if (seed)
		return resume_route(route, &seed->routes[route - client->routes]);
	if (local)
		count = address_resolve(local, 0, &route->local, 1, failure);
	if (count >= 0)
		count = address_resolve(route->name, client->options.port, route->remote,
					RAIL_ADDRESSES_MAX, failure);
	route->remote_count = MAX(count, 0);
	return MIN(count, 0);
}

static int set_up(struct client *client, const char *source, const struct client_seed *seed,
		  struct failure *failure)
{
	const struct setting_texts *rails = &client->options.rails;
	const char *colon = end_of_host(source);
	int error;

	if (!colon)
		return client_check_source(source, failure);
	client->source = strdup(source);
	client->path = strdup(colon + 1 + (colon[1] == '/'));
	client->memory = link_memory_create(true);
	if (!client->source || !client->path || !client->memory)
		return fail(failure, -ENOMEM, "out of memory");
	error = add_route(client, source, colon - source, seed, failure);
	for (unsigned i = 0; i < rails->count && !error; i++)
		error = add_route(client, rails->items[i], strlen(rails->items[i]), seed, failure);
	return error
		       ?: key_file_open(&client->key_file, client->options.key,
					seed ? &seed->key : NULL, failure);
}

int client_resume(struct client **result, const char *source, struct options *options,
		  const struct client_seed *seed, struct failure *failure)
{
	struct client *client = calloc(1, sizeof(*client));
	int error;

	if (!client) {
		options_destroy(options);
		return fail(failure, -ENOMEM, "out of memory");
	}
	client->options = *options;
	options_init(options);
	pthread_mutex_init(&client->lock, NULL);
	error = set_up(client, source, seed, failure);
	if (error)
		client_destroy(client);
	else
		*result = client;
	return error;
}

int client_create(struct client **client, const char *source, struct options *options,
		  struct failure *failure)
{
	return client_resume(client, source, options, NULL, failure);
}

void client_sow(const struct client *client, struct client_seed *seed)
{
	key_file_get(client->key_file, &seed->key);
	for (unsigned i = 0; i < client->route_count; i++) {
		const struct route *route = &client->routes[i];

		seed->routes[i] = (struct route_seed){ .local = route->local,
						       route->remote_count,
						       route->state };
		memcpy(seed->routes[i].remote, route->remote, sizeof(route->remote));
	}
}

void client_destroy(struct client *client)
{
	if (!client)
		return;
	for (unsigned i = 0; i < client->route_count; i++)
		free(client->routes[i].name);
	link_memory_destroy(client->memory);
	options_destroy(&client->options);
	key_file_close(client->key_file);
	free(client->source);
	free(client->path);
	free(client);
}

void client_reload_key(struct client *client)
{
	key_file_reload(client->key_file);
}

int client_register(struct client *client, void *base, size_t size, struct failure *failure)
{
	return link_memory_add(client->memory, base, size, failure);
}

void client_unregister(struct client *client, int region)
{
	link_memory_remove(client->memory, region);
}

/* Only RDMA pins memory. Each NIC counts the buffers against the limit again. */
size_t client_pinned_size(unsigned devices, unsigned queue_count, unsigned window, size_t size)
{
	return devices * (queue_count * link_pinned_size(window) + size);
}

int client_fit_memlock(const struct client *client, unsigned queue_count, size_t *size,
		       struct failure *failure)
{
	size_t limit = memlock_limit(), devices = 0, queues, room;

	for (unsigned i = 0; i < client->route_count; i++)
		devices += client->routes[i].state == ROUTE_RDMA;
	queues = client_pinned_size(devices, queue_count, client_link_window(client), 0);
	if (!devices || queues + devices * *size <= limit)
		return 0;
	room = round_down((limit - MIN(limit, queues)) / devices, HUGE_PAGE_SIZE);
	if (!room)
		return fail(failure, -ENOMEM,
			    "the memlock limit of %zu KiB is too low for RDMA; raise it (ulimit "
			    "-l) to %zu KiB, or to %zu KiB at the least, or use transport=tcp",
			    limit / KIB, (queues + devices * *size) / KIB,
			    (queues + devices * HUGE_PAGE_SIZE) / KIB);
	log_line("the memlock limit of %zu KiB leaves %zu MiB of buffers, not %zu; for full speed "
		 "raise it to %zu KiB",
		 limit / KIB, room / MIB, *size / MIB, (queues + devices * *size) / KIB);
	*size = room;
	return 0;
}

bool client_error_may_pass(int error)
{
	static const int passing[] = { EADDRNOTAVAIL, ECONNREFUSED, ECONNRESET, EHOSTDOWN,
				       EHOSTUNREACH,  EIO,          ENETDOWN,   ENETUNREACH,
				       ENODEV,        EPIPE,        ESHUTDOWN,  ETIMEDOUT,
				       EUSERS };

	for (size_t i = 0; i < ARRAY_SIZE(passing); i++) {
		if (error == -passing[i])
			return true;
	}
	return false;
}

enum route_state client_state(const struct client *client)
{
	enum route_state best = ROUTE_DOWN;

	for (unsigned i = 0; i < client->route_count; i++)
		best = MIN(best, client->routes[i].state);
	return best;
}

const char *route_state_name(enum route_state state)
{
	return state == ROUTE_RDMA ? "rdma" : state == ROUTE_TCP ? "tcp" : "none";
}

/* A new instance is a restart, unless another rail is still talking to the old one. */
static bool is_our_server(struct client *client, struct route *route,
			  const struct wire_identity *instance)
{
	if (client->instance_known && wire_same_identity(instance, &client->instance))
		return route->trusted = true;
	for (unsigned i = 0; route != client->routes && i < client->route_count; i++) {
		if (&client->routes[i] != route && client->routes[i].state < ROUTE_DOWN)
			return false;
	}
	if (!route->trusted)
		return false;
	client->instance = *instance;
	client->instance_known = true;
	return true;
}

int client_connection_up(struct client *client, struct route *route, enum link_kind kind,
			 const struct wire_identity *instance, unsigned *outages)
{
	pthread_mutex_lock(&client->lock);
	if (!is_our_server(client, route, instance)) {
		pthread_mutex_unlock(&client->lock);
		return -EXDEV;
	}
	if (route->state == ROUTE_DOWN) {
		log_line("%s: reconnected over %s", route->name, link_kind_name(kind));
		counter_add(&client->reconnects, 1);
	} else if (route->state == ROUTE_TCP && kind == LINK_RDMA) {
		log_line("%s: back on RDMA", route->name);
	}
	route->state = MIN(route->state, (enum route_state)kind);
	route->fallback_explained &= kind != LINK_RDMA;
	*outages = route->outages;
	pthread_mutex_unlock(&client->lock);
	return 0;
}

bool client_has_moved(struct client *client, const struct route *route,
		      const struct wire_identity *instance)
{
	bool moved;

	pthread_mutex_lock(&client->lock);
	moved = route != client->routes && !wire_same_identity(instance, &client->instance);
	pthread_mutex_unlock(&client->lock);
	return moved;
}

void client_connection_lost(struct client *client, struct route *route, enum link_kind kind,
			    unsigned outages, const char *cause)
{
	pthread_mutex_lock(&client->lock);
	if (outages == route->outages && route->state == (enum route_state)kind) {
		log_line("%s: lost the %s connection: %s; reconnecting", route->name,
			 link_kind_name(kind), cause);
		route->state = ROUTE_DOWN;
		route->lost_at = clock_now();
		route->outages++;
	}
	pthread_mutex_unlock(&client->lock);
}

void client_explain_fallback(struct client *client, struct route *route, const char *cause)
{
	pthread_mutex_lock(&client->lock);
	if (!route->fallback_explained)
		log_line("%s: using TCP, because RDMA is not available: %s", route->name, cause);
	route->fallback_explained = true;
	pthread_mutex_unlock(&client->lock);
}
