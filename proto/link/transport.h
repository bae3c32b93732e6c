/* What a transport gives to link.c, and what it may ask of it. */
#pragma once

#include "proto/base/nic.h"
#include "proto/link/link.h"

/* A message that waits on link->outgoing. */
struct link_frame {
	struct list entry;
	struct link_payload payload;
	/* TCP's header. The message follows without a gap, so that one iovec covers both. */
	uint32_t little_size, little_payload_size;
	uint8_t message[];
};

struct link_transport {
	/* Both of these leave whatever they made for close() to undo. */
	int (*dial)(struct link *link, const struct link_target *target, struct failure *failure);
	int (*accept)(struct link *link, struct failure *failure);
	/* Sends what it can of link->outgoing, and defers link->flush when it can send more. */
	void (*flush)(struct link *link);
	void (*close)(struct link *link);
	/* These three are optional. */
	int (*allow_writes)(struct link *link);
	uint32_t (*remote_key)(struct link *link, int region);
	void (*set_traffic_class)(struct link *link, unsigned traffic_class);

	/* The transport's object starts with a struct link, and is zeroed. */
	size_t object_size;
	size_t buffer_size; /* behind that; not cleared, so that an idle link leaves it untouched */
	size_t payload_budget;

	int (*listen)(struct listener *listener, const union address *address);
	void (*unlisten)(struct listener *listener);
};

extern const struct link_transport rdma_transport, tcp_transport;

struct link *link_create(enum link_kind kind);

/* Tells the owner, from a later task. Nothing more may be delivered once link->broken is set. */
void link_fail(struct link *link, int error, const char *format, ...) PRINTF_LIKE(3);

void link_drop_frame(struct link *link, struct link_frame *frame);

/* Stops a listener from spinning on a connection that it has no descriptor for. */
void listener_pause(struct listener *listener);

static inline void link_set_nic(struct link *link, struct nic nic)
{
	link->numa_node = nic.numa_node;
	link->speed = nic.speed;
}

static inline size_t link_frame_size(const struct link_frame *frame)
{
	return le32toh(frame->little_size);
}
