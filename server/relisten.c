/* No event tells that an address has come to have an RDMA device, so this keeps trying. */
#include "server/relisten.h"

#include "server/server.h"

#define PAUSE_MIN (100 * MILLISECOND)
#define PAUSE_MAX (5 * SECOND)

static void schedule(struct server *server)
{
	struct relisten *relisten = &server->relisten;

	if (relisten->busy || relisten->stopped)
		return;
	for (unsigned i = 0; i < server->listener_count; i++) {
		if (!server->listeners[i].open)
			loop_set_timer(&server->loop, &relisten->timer,
				       server->loop.now + relisten->pause);
	}
}

/* In the pool, because librdmacm may wait for a device node. */
static void bind_all(struct work *work)
{
	struct server *server = container_of(work, struct server, relisten.work);

	for (unsigned i = 0; i < server->listener_count; i++) {
		struct server_listener *entry = &server->listeners[i];

		if (entry->binding)
			entry->binding =
				!listener_bind(&entry->listener, LINK_RDMA, &entry->address);
	}
}

static void start_bound(struct task *task)
{
	struct server *server = container_of(task, struct server, relisten.work.finished);

	for (unsigned i = 0; i < server->listener_count; i++) {
		struct server_listener *entry = &server->listeners[i];

		if (entry->binding && server->relisten.stopped) {
			listener_close(&entry->listener);
		} else if (entry->binding && !listener_start(&entry->listener)) {
			entry->open = true;
			log_line("%s: RDMA is served now", address_show(&entry->address).text);
		}
		entry->binding = false;
	}
	server->relisten.busy = false;
	schedule(server);
}

static void try_closed(struct task *task)
{
	struct server *server = container_of(task, struct server, relisten.timer.task);
	struct relisten *relisten = &server->relisten;

	for (unsigned i = 0; i < server->listener_count; i++)
		server->listeners[i].binding = !server->listeners[i].open;
	relisten->pause = MIN(2 * relisten->pause, PAUSE_MAX);
	relisten->busy = true;
	link_notice_devices();
	work_init(&relisten->work, (uintptr_t)relisten, bind_all, &server->loop, start_bound);
	pool_submit(&relisten->work);
}

void relisten_init(struct server *server)
{
	server->relisten = (struct relisten){ .pause = PAUSE_MAX };
	task_init(&server->relisten.timer.task, try_closed);
}

void relisten_start(struct server *server)
{
	schedule(server);
}

void relisten_stop(struct server *server)
{
	struct relisten *relisten = &server->relisten;

	relisten->stopped = true;
	task_cancel(&relisten->timer.task);
	if (relisten->busy && pool_cancel(&relisten->work))
		relisten->busy = false;
}

void relisten_lost(struct listener *listener, const char *cause)
{
	struct server_listener *entry = container_of(listener, struct server_listener, listener);

	log_line("%s: %s; RDMA will be served again as soon as it can be",
		 address_show(&entry->address).text, cause);
	listener_close(listener);
	entry->open = false;
	entry->server->relisten.pause = PAUSE_MIN;
	schedule(entry->server);
}
