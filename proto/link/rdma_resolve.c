/*
 * The first steps of a dial, on a thread of their own, because librdmacm waits in them although
 * the channel is asynchronous: 5 s in open_cdev() for each device node that it cannot open, and
 * without limit in ucma_ib_resolve() for an answer from ibacm.
 *
 * The thread touches neither the link nor its loop, so closing a link never waits for it.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/cpus.h"
#include "proto/link/rdma.h"

#define RESOLVE_TIMEOUT_MS 2000
#define STRANDED_MAX 64
#define UNREACHED "no RDMA device here reaches that address"

struct rdma_resolution {
	struct link_target target;

	/* The thread or the link, whichever lets go first, wakes the other, which frees it all. */
	pthread_mutex_t lock;
	int wake_fd;
	unsigned holders;

	/* The thread's, until it has let go. */
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	int error;
	struct failure failure;
};

/* Threads whose links are gone, and which are still inside librdmacm. */
static atomic_int stranded;

static void destroy(struct rdma_resolution *resolution)
{
	close(resolution->wake_fd);
	free(resolution);
}

/* True for the last holder. */
static bool let_go(struct rdma_resolution *resolution)
{
	bool last;

	pthread_mutex_lock(&resolution->lock);
	last = !--resolution->holders;
	eventfd_write(resolution->wake_fd, 1);
	pthread_mutex_unlock(&resolution->lock);
	return last;
}

static int await_event(struct rdma_resolution *resolution, enum rdma_cm_event_type wanted)
{
	struct pollfd waits[] = { { resolution->wake_fd, POLLIN },
				  { resolution->channel->fd, POLLIN } };
	enum rdma_cm_event_type type;
	struct rdma_cm_event *event;

	for (;;) {
		if (poll(waits, ARRAY_SIZE(waits), -1) > 0 && waits[0].revents)
			return -ECANCELED;
		if (!rdma_get_cm_event(resolution->channel, &event))
			break;
		if (errno != EAGAIN)
			return fail(&resolution->failure, -errno, "%m");
	}
	type = event->event;
	rdma_ack_cm_event(event);
	if (type == wanted)
		return 0;
	return fail(&resolution->failure, -EHOSTUNREACH, "%s",
		    type == RDMA_CM_EVENT_ADDR_ERROR ? UNREACHED : rdma_event_str(type));
}

static int find_device(struct rdma_resolution *resolution)
{
	struct link_target *target = &resolution->target;
	struct sockaddr *local = target->local.any.sa_family ? &target->local.any : NULL;
	struct failure *failure = &resolution->failure;
	uint8_t traffic_class = target->traffic_class;

	resolution->channel = rdma_channel_open();
	if (!resolution->channel && errno == ENODEV)
		return fail(failure, -ENODEV, "this host has no RDMA device");
	if (!resolution->channel ||
	    rdma_create_id(resolution->channel, &resolution->id, NULL, RDMA_PS_TCP))
		return fail(failure, -errno, "%m");
	/* The class is part of the path, which the accepting end takes over for its own packets. */
	if (target->traffic_class != LINK_DEFAULT_CLASS &&
	    rdma_set_option(resolution->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
			    sizeof(traffic_class)))
		return fail(failure, -errno, "cannot set tos: %m");
	if (rdma_resolve_addr(resolution->id, local, &target->remote.any, RESOLVE_TIMEOUT_MS))
		return fail(failure, -errno, UNREACHED " (%m)");
	return await_event(resolution, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static int find_route(struct rdma_resolution *resolution)
{
	rdma_open_devices();
	if (rdma_resolve_route(resolution->id, RESOLVE_TIMEOUT_MS))
		return fail(&resolution->failure, -errno, "%m");
	return await_event(resolution, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static void *resolve(void *argument)
{
	struct rdma_resolution *resolution = argument;

	resolution->error = find_device(resolution) ?: find_route(resolution);
	if (!let_go(resolution))
		return NULL;
	if (resolution->id)
		rdma_destroy_id(resolution->id);
	if (resolution->channel)
		rdma_destroy_event_channel(resolution->channel);
	destroy(resolution);
	stranded--;
	return NULL;
}

int rdma_resolution_start(struct rdma_resolution **result, const struct link_target *target,
			  struct failure *failure)
{
	struct rdma_resolution *resolution;
	pthread_t thread = 0;
	int error;

	if (stranded >= STRANDED_MAX)
		return fail(failure, -EBUSY, "librdmacm is stuck in earlier dials; check ibacm");
	resolution = malloc(sizeof(*resolution));
	if (!resolution)
		return fail(failure, -ENOMEM, "out of memory");
	*resolution = (struct rdma_resolution){ .target = *target,
						.lock = PTHREAD_MUTEX_INITIALIZER,
						.wake_fd = eventfd(0, EFD_CLOEXEC),
						.holders = 2 };
	error = resolution->wake_fd < 0
			? -errno
			: thread_start(&thread, "dial", CPU_ANY, resolve, resolution);
	if (error) {
		destroy(resolution);
		return fail(failure, error, "cannot start a dial: %s", strerror(-error));
	}
	pthread_detach(thread);
	*result = resolution;
	return resolution->wake_fd;
}

int rdma_resolution_finish(struct rdma_resolution *resolution, struct rdma_link *rdma,
			   struct failure *failure)
{
	int error;

	if (!let_go(resolution)) {
		stranded++;
		return fail(failure, -ECANCELED, "the dial was given up");
	}
	error = resolution->error;
	*failure = resolution->failure;
	rdma->channel = resolution->channel;
	rdma->id = resolution->id;
	destroy(resolution);
	return error;
}
