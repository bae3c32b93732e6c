/*
 * RDMA connections through librdmacm: dialling, listening, accepting and their end.
 * Each link has an event channel of its own, so that it can live on any thread.
 */
#include "proto/link/rdma.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define MANAGER_NODE "/dev/infiniband/rdma_cm"
#define RETRIES 7      /* the most; for a missing receive it means for ever */
#define ACK_TIMEOUT 17 /* 4.096 us << 17 is half a second */
#define BACKLOG 1024

struct rdma_event_channel *rdma_channel_open(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (channel)
		fcntl(channel->fd, F_SETFL, O_NONBLOCK);
	else if (errno != EMFILE && errno != ENFILE && errno != ENOMEM)
		errno = ENODEV;
	return channel;
}

/* The private data of both ends is their window. The smaller one holds. */
static struct rdma_conn_param parameters_with(const uint16_t *little_window)
{
	return (struct rdma_conn_param){
		.private_data = little_window,
		.private_data_len = sizeof(*little_window),
		.retry_count = RETRIES,
		.rnr_retry_count = RETRIES,
	};
}

static unsigned window_of_peer(const struct rdma_cm_event *event)
{
	uint16_t little_window = 0;

	if (event->param.conn.private_data_len >= sizeof(little_window))
		memcpy(&little_window, event->param.conn.private_data, sizeof(little_window));
	return le16toh(little_window);
}

static void note_addresses(struct rdma_link *rdma)
{
	memcpy(&rdma->link.local, rdma_get_local_addr(rdma->id), sizeof(rdma->link.local));
	memcpy(&rdma->link.remote, rdma_get_peer_addr(rdma->id), sizeof(rdma->link.remote));
	link_set_nic(&rdma->link,
		     nic_of_rdma_connection(rdma->id->verbs->device->name, rdma->id->port_num));
}

/* Makes the queues, with receives posted, and then connects or accepts. */
static int establish(struct rdma_link *rdma, struct failure *failure)
{
	uint8_t ack_timeout = ACK_TIMEOUT;
	struct rdma_conn_param parameters;
	uint16_t little_window;
	int error;

	rdma_set_option(rdma->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout,
			sizeof(ack_timeout));
	error = rdma_queue_create(rdma, failure);
	if (error)
		return error;
	little_window = htole16(rdma->link.window);
	parameters = parameters_with(&little_window);
	if ((rdma->dialled ? rdma_connect : rdma_accept)(rdma->id, &parameters))
		return fail(failure, -errno, "%m");
	rdma_gate_withhold(rdma);
	return 0;
}

static void finish_dial(struct link *link, unsigned peer_window)
{
	link->window = MIN(link->window, peer_window);
	if (link->window < LINK_WINDOW_MIN)
		link_fail(link, -EPROTO, "it is not a Penstock server");
	else
		link->owner.events->connected(link);
}

static void handle_event(struct rdma_link *rdma, enum rdma_cm_event_type type, unsigned peer_window)
{
	struct link *link = &rdma->link;
	int error;

	switch (type) {
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		error = rdma_gate_establish(rdma);
		if (error)
			link_fail(link, error, "cannot start the queue pair: %s", strerror(-error));
		else
			finish_dial(link, peer_window);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (rdma->dialled) /* over iWARP */
			finish_dial(link, peer_window);
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		/* The peer's last words may still be in the completion queue. */
		while (!link->broken && rdma->cq && rdma_queue_poll(rdma))
			;
		link_fail(link, -ESHUTDOWN, "it closed the connection");
		break;
	case RDMA_CM_EVENT_REJECTED:
		link_fail(link, -ECONNREFUSED, "%s", strerror(ECONNREFUSED));
		break;
	case RDMA_CM_EVENT_TIMEWAIT_EXIT:
		break;
	default:
		link_fail(link, -EHOSTUNREACH, "%s", rdma_event_str(type));
	}
}

static void channel_ready(struct watch *watch, uint32_t events)
{
	struct rdma_link *rdma = container_of(watch, struct rdma_link, channel_watch);
	struct rdma_cm_event *event;

	while (!rdma->link.broken && !rdma_get_cm_event(rdma->channel, &event)) {
		enum rdma_cm_event_type type = event->event;
		unsigned peer_window = window_of_peer(event);

		/* First, because closing the link would wait for it. */
		rdma_ack_cm_event(event);
		handle_event(rdma, type, peer_window);
	}
}

static int watch_channel(struct rdma_link *rdma)
{
	rdma->channel_watch = (struct watch){ .fd = rdma->channel->fd, .ready = channel_ready };
	return loop_watch(rdma->link.owner.loop, &rdma->channel_watch, EPOLLIN);
}

static int finish_resolution(struct rdma_link *rdma, struct failure *failure)
{
	struct rdma_resolution *resolution = rdma->resolution;

	loop_watch(rdma->link.owner.loop, &rdma->channel_watch, 0);
	rdma->resolution = NULL;
	return resolution ? rdma_resolution_finish(resolution, rdma, failure) : 0;
}

static void resolved(struct watch *watch, uint32_t events)
{
	struct rdma_link *rdma = container_of(watch, struct rdma_link, channel_watch);
	struct failure failure;
	int error = finish_resolution(rdma, &failure);

	if (!error && watch_channel(rdma))
		error = fail(&failure, -errno, "%m");
	if (!error) {
		note_addresses(rdma);
		error = establish(rdma, &failure);
	}
	if (error)
		link_fail(&rdma->link, error, "%s", failure.text);
}

static int dial(struct link *link, const struct link_target *target, struct failure *failure)
{
	struct rdma_link *rdma = to_rdma(link);
	int fd = rdma_resolution_start(&rdma->resolution, target, failure);

	if (fd < 0)
		return fd;
	rdma->dialled = true;
	rdma->channel_watch = (struct watch){ .fd = fd, .ready = resolved };
	if (loop_watch(link->owner.loop, &rdma->channel_watch, EPOLLIN))
		return fail(failure, -errno, "%m");
	return 0;
}

static int accept_link(struct link *link, struct failure *failure)
{
	struct rdma_link *rdma = to_rdma(link);
	struct rdma_cm_event *event;

	/* Queues are dear to make, and an event this early means that the peer has given up. */
	if (!rdma_get_cm_event(rdma->channel, &event)) {
		rdma_ack_cm_event(event);
		return fail(failure, -ESHUTDOWN, "it closed the connection");
	}
	if (watch_channel(rdma))
		return fail(failure, -errno, "%m");
	return establish(rdma, failure);
}

/* Destroying the queue pair is the fence: a disconnect alone lets iWARP go on placing data. */
static void close_link(struct link *link)
{
	struct rdma_link *rdma = to_rdma(link);
	struct failure ignored;

	finish_resolution(rdma, &ignored);
	rdma_gate_give_back(rdma);
	if (rdma->id && rdma->id->qp)
		rdma_disconnect(rdma->id);
	rdma_queue_destroy(rdma);
	if (rdma->id)
		rdma_destroy_id(rdma->id);
	if (rdma->channel)
		rdma_destroy_event_channel(rdma->channel);
}

static uint32_t remote_key(struct link *link, int region)
{
	return to_rdma(link)->domain->regions[region]->rkey;
}

/* For a loop: librdmacm waits only for a node that it cannot open, so try that first. */
static struct rdma_event_channel *open_channel_at_once(void)
{
	int node = open(MANAGER_NODE, O_RDWR | O_CLOEXEC);

	if (node < 0) {
		log_unless_repeated("cannot take an RDMA connection: " MANAGER_NODE ": %m");
		return NULL;
	}
	close(node);
	return rdma_channel_open();
}

static void take_request(struct listener *listener, struct rdma_cm_id *id, unsigned peer_window)
{
	struct link *link = link_create(LINK_RDMA);
	struct rdma_link *rdma;

	if (!link) {
		rdma_destroy_id(id);
		return;
	}
	rdma = to_rdma(link);
	rdma->id = id;
	rdma->channel = open_channel_at_once();
	link->window = MIN(link->window, peer_window);
	if (link->window < LINK_WINDOW_MIN || !rdma->channel ||
	    rdma_migrate_id(id, rdma->channel)) {
		link_close(link); /* destroying the id rejects the peer */
		return;
	}
	note_addresses(rdma);
	listener->arrived(listener, link);
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct listener *listener = container_of(watch, struct listener, watch);
	struct rdma_cm_id *listening = listener->endpoint;
	struct rdma_cm_event *event;

	while (!rdma_get_cm_event(listening->channel, &event)) {
		enum rdma_cm_event_type type = event->event;
		unsigned peer_window = window_of_peer(event);
		struct rdma_cm_id *id = event->id;

		rdma_ack_cm_event(event);
		if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			take_request(listener, id, peer_window);
		} else if (type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
			listener->lost(listener, "its RDMA device is gone");
			return;
		} else if (type == RDMA_CM_EVENT_ADDR_CHANGE) {
			listener->lost(listener, "its bond has failed over");
			return;
		}
	}
}

static int listen_on(struct listener *listener, const union address *address)
{
	struct rdma_event_channel *channel = rdma_channel_open();
	union address local = *address;
	struct rdma_cm_id *id;
	int on = 1, error;

	if (!channel)
		return -errno;
	if (rdma_create_id(channel, &id, listener, RDMA_PS_TCP)) {
		error = -errno;
		rdma_destroy_event_channel(channel);
		return error;
	}
	listener->endpoint = id;
	listener->watch = (struct watch){ .fd = channel->fd, .ready = listener_ready };
	rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on));
	if (rdma_bind_addr(id, &local.any) || rdma_listen(id, BACKLOG))
		return errno == EADDRNOTAVAIL ? -ENODEV : -errno;
	listener->device = id->verbs;
	rdma_open_devices(); /* or the first request would, on the loop */
	return 0;
}

static void unlisten(struct listener *listener)
{
	struct rdma_cm_id *id = listener->endpoint;
	struct rdma_event_channel *channel;

	if (!id)
		return;
	channel = id->channel;
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
}

const struct link_transport rdma_transport = {
	.dial = dial,
	.accept = accept_link,
	.flush = rdma_queue_flush,
	.close = close_link,
	.allow_writes = rdma_gate_open,
	.remote_key = remote_key,
	.object_size = sizeof(struct rdma_link),
	/* A millisecond of a 100 Gb/s link, since a payload is lent until the peer has it. */
	.payload_budget = 16 * MIB,
	.listen = listen_on,
	.unlisten = unlisten,
};
