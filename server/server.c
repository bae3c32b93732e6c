/* Starts and stops the server, listens, and hands each new connection to a worker. */
#include "server/server.h"

#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>

#include "proto/base/pool.h"
#include "server/export/listing.h"
#include "server/export/space.h"
#include "server/export/warmer.h"
#include "server/placement.h"
#include "server/stream.h"
#include "server/worker.h"

#define SWEEPS_PER_HOLD 6
#define OVERFULL_PAUSE (100 * MILLISECOND)
#define FILE_LIMIT_MAX (1 << 20)
#define DESCRIPTORS_PER_CONNECTION 2 /* over RDMA */

static struct limits choose_limits(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	return limits_choose(MIN(files.rlim_cur, FILE_LIMIT_MAX), memory_limit());
}

/* Open files get what the connections leave. Returns whether some have to be closed. */
static bool share_descriptors(struct server *server)
{
	unsigned taken = DESCRIPTORS_PER_CONNECTION * server->connections;

	return descriptors_set_limit(MAX(server->limits.descriptors, taken + 1) - taken);
}

static void link_arrived(struct listener *listener, struct link *link)
{
	struct server *server = container_of(listener, struct server_listener, listener)->server;

	/* A few more than the limit get far enough to be told why they are refused. */
	if (server->connections >=
	    server->limits.connections + server->limits.connections / 8 + 1) {
		link_close(link);
		return;
	}
	placement_assign(server, link);
	if (share_descriptors(server) && !server->sweeping)
		loop_set_timer(&server->loop, &server->housekeeping, 0);
}

static int listen_once(struct server *server, enum link_kind kind, const union address *address,
		       struct failure *failure)
{
	struct server_listener *entry = &server->listeners[server->listener_count++];
	struct address_text where = address_show(address);
	int error;

	entry->server = server;
	entry->address = *address;
	entry->listener = (struct listener){ .loop = &server->loop,
					     .arrived = link_arrived,
					     .lost = relisten_lost };
	error = listener_open(&entry->listener, kind, address);
	entry->open = !error;

	if (error == -ENODEV)
		return fail(failure, error,
			    "cannot listen on %s: no RDMA device has that address; check 'rdma "
			    "link', or use --transport tcp",
			    where.text);
	if (error)
		return fail(failure, error, "cannot listen on %s over %s: %s; %s", where.text,
			    link_kind_name(kind), strerror(-error),
			    error == -EADDRNOTAVAIL ? "give --listen an address of this host"
			    : error == -EADDRINUSE
				    ? "stop what uses that port, or choose another with --port"
				    : "choose another address or port");
	return 0;
}

/* TCP goes first, so that with a software iWARP device, which wants the same port, TCP stays. */
static int listen_on(struct server *server, const union address *address, struct failure *failure)
{
	enum link_choice choice = server->settings->transport;
	int error = 0;

	if (link_kind_chosen(LINK_TCP, choice))
		error = listen_once(server, LINK_TCP, address, failure);
	if (error || !link_kind_chosen(LINK_RDMA, choice))
		return error;
	error = listen_once(server, LINK_RDMA, address, failure);
	if (error && error != -ENODEV && choice == TRANSPORT_AUTO)
		log_line("%s", failure->text);
	return choice == TRANSPORT_AUTO ? 0 : error;
}

static int listen_everywhere(struct server *server, FILE *summary, struct failure *failure)
{
	static const struct setting_texts everywhere = { { "0.0.0.0", "::" }, 2 };
	const struct settings *settings = server->settings;
	const struct setting_texts *wanted =
		settings->listen.count ? &settings->listen : &everywhere;

	for (unsigned i = 0; i < wanted->count; i++) {
		union address addresses[4];
		int count = address_resolve(wanted->items[i], settings->port, addresses,
					    ARRAY_SIZE(addresses), failure);

		if (count < 0)
			return count;
		for (int j = 0; j < count; j++) {
			unsigned first = server->listener_count;
			int error = listen_on(server, &addresses[j], failure);

			if (error == -EAFNOSUPPORT && wanted == &everywhere) {
				server->listener_count = first;
				continue;
			}
			if (error)
				return error;
			fprintf(summary, "%s%s (%s)", first ? ", " : "",
				address_show(&addresses[j]).text,
				server->listener_count - first == LINK_KINDS &&
						server->listeners[first + 1].open
					? "RDMA and TCP"
					: link_kind_name(server->listeners[first].listener.kind));
		}
	}
	return 0;
}

static int resolve_aliases(struct server *server, struct failure *failure)
{
	const struct settings *settings = server->settings;

	for (unsigned i = 0; i < settings->aliases.count; i++) {
		int count = address_resolve(settings->aliases.items[i], settings->port,
					    server->aliases + server->alias_count,
					    ALIASES_MAX / SETTING_TEXTS_MAX, failure);

		if (count < 0)
			return count;
		server->alias_count += count;
	}
	return 0;
}

/* In the pool, because a close may block. */
static void sweep(struct work *work)
{
	const struct server *server = container_of(work, struct server, sweep);
	uint64_t now = clock_now(), before = now - MIN(now, server->settings->hold);

	descriptors_expire(before);
	listings_expire(before);
}

static void swept(struct task *task)
{
	struct server *server = container_of(task, struct server, sweep.finished);
	uint64_t pause = server->settings->hold / SWEEPS_PER_HOLD;

	server->sweeping = false;
	if (share_descriptors(server))
		pause = OVERFULL_PAUSE;
	loop_set_timer(&server->loop, &server->housekeeping, server->loop.now + pause);
}

static void keep_house(struct task *task)
{
	struct server *server = container_of(task, struct server, housekeeping.task);

	share_descriptors(server);
	work_init(&server->sweep, (uintptr_t)server, sweep, &server->loop, swept);
	server->sweeping = true;
	pool_submit(&server->sweep);
}

/* A server that has only streams is done when they are. */
static void stream_ended(struct task *task)
{
	struct server *server = container_of(task, struct server, stream_ended);
	bool all_delivered = true;

	catalog_for_each(export, server->catalog) {
		if (!export->stream || stream_state(export->stream) < STREAM_DELIVERED)
			return;
		all_delivered &= stream_state(export->stream) == STREAM_DELIVERED;
	}
	server->failed = !all_delivered;
	loop_stop(&server->loop);
}

int server_start(struct server *server, const struct settings *settings, struct catalog *catalog,
		 struct failure *failure)
{
	char addresses[512] = "";
	FILE *summary;
	int error;

	*server = (struct server){ .settings = settings,
				   .catalog = catalog,
				   .limits = choose_limits() };
	arc4random_buf(&server->instance, sizeof(server->instance));
	server->started_at = clock_now();
	task_init(&server->housekeeping.task, keep_house);
	task_init(&server->stream_ended, stream_ended);
	descriptors_init(server->limits.descriptors);
	listings_init(server->limits.cursors);
	warmer_init(&server->loop);
	spaces_init(&server->loop);
	relisten_init(server);

	error = loop_init(&server->loop, 0) ?: pool_init(server->limits.pool_threads);
	if (error)
		return fail(failure, error, "cannot start: %s", strerror(-error));
	server->memory = link_memory_create(false);
	summary = server->memory ? fmemopen(addresses, sizeof(addresses) - 1, "w") : NULL;
	if (!summary)
		return fail(failure, -ENOMEM, "out of memory");
	error = resolve_aliases(server, failure) ?: listen_everywhere(server, summary, failure);
	fclose(summary);
	error = error ?: placement_start_workers(server, failure);
	if (error)
		return error;
	swept(&server->sweep.finished);
	relisten_start(server);
	log_line("listening on %s", addresses);
	return 0;
}

bool server_destroy(struct server *server)
{
	uint64_t deadline = clock_now() + STOP_PATIENCE;

	relisten_stop(server);
	for (unsigned i = 0; i < server->listener_count; i++) {
		if (server->listeners[i].open)
			listener_close(&server->listeners[i].listener);
	}
	for (unsigned i = 0; i < server->worker_count; i++)
		worker_stop(server->workers[i]);
	for (unsigned i = 0; i < server->worker_count; i++) {
		if (!worker_join(server->workers[i], deadline))
			return false;
	}
	if (server->sweeping && pool_cancel(&server->sweep))
		server->sweeping = false;
	while (server->sweeping || server->relisten.busy || warmer_is_busy() || spaces_are_busy()) {
		if (clock_now() >= deadline)
			return false;
		loop_turn(&server->loop, deadline);
	}
	pool_destroy();
	while (server->worker_count)
		worker_destroy(server->workers[--server->worker_count]);
	link_memory_destroy(server->memory);
	descriptors_destroy();
	listings_expire(NEVER);
	loop_destroy(&server->loop);
	catalog_release(server->catalog);
	return true;
}
