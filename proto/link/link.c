/* What all links have in common: the outgoing queue, failure, and the end of their life. */
#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/arena.h"
#include "proto/link/transport.h"

#define LISTENER_PAUSE (100 * MILLISECOND)

static const struct link_transport *const transports[LINK_KINDS] = {
	[LINK_RDMA] = &rdma_transport,
	[LINK_TCP] = &tcp_transport,
};

static void flush(struct task *task)
{
	struct link *link = container_of(task, struct link, flush);

	if (!link->broken)
		link->transport->flush(link);
}

static void report_failure(struct task *task)
{
	struct link *link = container_of(task, struct link, aftermath);

	link->owner.events->failed(link, link->error, link->cause);
}

static void release(struct task *task)
{
	free(container_of(task, struct link, aftermath));
}

struct link *link_create(enum link_kind kind)
{
	struct link *link = malloc(transports[kind]->object_size + transports[kind]->buffer_size);

	if (!link)
		return NULL;
	memset(link, 0, transports[kind]->object_size);
	link->kind = kind;
	link->transport = transports[kind];
	link->payload_budget = link->transport->payload_budget;
	link->numa_node = NUMA_NODE_ANY;
	link->window = LINK_WINDOW_MAX;
	list_init(&link->outgoing);
	task_init(&link->flush, flush);
	task_init(&link->aftermath, report_failure);
	return link;
}

static void adopt(struct link *link, const struct link_owner *owner)
{
	link->owner = *owner;
	link->received_at = link->sent_at = owner->loop->now;
}

int link_dial(struct link **result, enum link_kind kind, const struct link_target *target,
	      const struct link_owner *owner, struct failure *failure)
{
	struct link *link = link_create(kind);
	int error;

	if (!link)
		return fail(failure, -ENOMEM, "out of memory");
	adopt(link, owner);
	link->remote = target->remote;
	link->window = target->window;
	error = link->transport->dial(link, target, failure);
	if (error)
		link_close(link);
	else
		*result = link;
	return error;
}

int link_accept(struct link *link, const struct link_owner *owner, struct failure *failure)
{
	adopt(link, owner);
	return link->transport->accept(link, failure);
}

void link_fail(struct link *link, int error, const char *format, ...)
{
	va_list arguments;

	if (link->broken)
		return;
	link->broken = true;
	link->error = error;
	va_start(arguments, format);
	vsnprintf(link->cause, sizeof(link->cause), format, arguments);
	va_end(arguments);
	loop_defer(link->owner.loop, &link->aftermath);
}

void link_send(struct link *link, const void *message, size_t size,
	       const struct link_payload *payload)
{
	struct link_frame *frame;

	assert(size && size <= LINK_MESSAGE_MAX);
	if (link->outgoing_count >= link->window) {
		link_fail(link, -ENOBUFS, "it asks for more than it reads");
		return;
	}
	frame = malloc(sizeof(*frame) + size);
	if (!frame) {
		link_fail(link, -ENOMEM, "out of memory");
		return;
	}
	frame->payload = payload ? *payload : (struct link_payload){};
	frame->little_size = htole32(size);
	frame->little_payload_size = htole32(frame->payload.size);
	memcpy(frame->message, message, size);
	list_append(&link->outgoing, &frame->entry);
	link->outgoing_count++;
	loop_defer(link->owner.loop, &link->flush);
}

void link_drop_frame(struct link *link, struct link_frame *frame)
{
	list_remove(&frame->entry);
	link->outgoing_count--;
	free(frame);
}

int link_allow_writes(struct link *link)
{
	return link->transport->allow_writes ? link->transport->allow_writes(link) : 0;
}

void link_expose(struct link *link, int region, const void *buffer, uint32_t *key,
		 uint64_t *address)
{
	*key = link->transport->remote_key ? link->transport->remote_key(link, region) : 0;
	*address = link->transport->remote_key ? (uintptr_t)buffer : 0;
}

void link_set_traffic_class(struct link *link, unsigned traffic_class)
{
	if (link->transport->set_traffic_class && traffic_class <= UINT8_MAX)
		link->transport->set_traffic_class(link, traffic_class);
}

void link_close(struct link *link)
{
	struct link_frame *frame;

	link->broken = true;
	link->transport->close(link);
	while ((frame = list_pop(&link->outgoing, struct link_frame, entry)))
		free(frame);
	task_cancel(&link->flush);
	task_cancel(&link->aftermath);
	if (!link->owner.loop) {
		free(link);
		return;
	}
	/* The transport may be further up the stack, so the memory outlives this turn's events. */
	task_init(&link->aftermath, release);
	loop_defer(link->owner.loop, &link->aftermath);
}

static void resume_listening(struct task *task)
{
	struct listener *listener = container_of(task, struct listener, resume.task);

	loop_watch(listener->loop, &listener->watch, EPOLLIN);
}

void listener_pause(struct listener *listener)
{
	log_unless_repeated("cannot take a connection: %m; raise the limit of open files");
	loop_watch(listener->loop, &listener->watch, 0);
	loop_set_timer(listener->loop, &listener->resume, listener->loop->now + LISTENER_PAUSE);
}

int listener_bind(struct listener *listener, enum link_kind kind, const union address *address)
{
	int error;

	listener->kind = kind;
	listener->watch = (struct watch){ .fd = -1 };
	listener->endpoint = NULL;
	task_init(&listener->resume.task, resume_listening);
	error = transports[kind]->listen(listener, address);
	if (error)
		transports[kind]->unlisten(listener);
	return error;
}

int listener_start(struct listener *listener)
{
	int error = loop_watch(listener->loop, &listener->watch, EPOLLIN);

	if (error)
		listener_close(listener);
	return error;
}

int listener_open(struct listener *listener, enum link_kind kind, const union address *address)
{
	return listener_bind(listener, kind, address) ?: listener_start(listener);
}

void listener_close(struct listener *listener)
{
	task_cancel(&listener->resume.task);
	loop_watch(listener->loop, &listener->watch, 0);
	transports[listener->kind]->unlisten(listener);
}
