/*
 * A link is one connection: ordered messages, each of which may bring a payload into a buffer that
 * the receiver chose. It knows nothing of what they mean. RDMA and TCP stand behind it.
 *
 * A link belongs to the thread of its loop. Its callbacks come from that loop only, never from
 * within a call to it, and may close it.
 */
#pragma once

#include "proto/base/address.h"
#include "proto/base/loop.h"
#include "proto/link/memory.h"

#define LINK_MESSAGE_MAX (16 * KIB)

/*
 * The window is how many receives an end keeps posted. A message takes one for each started
 * LINK_FRAGMENT_SIZE, and the sender must know that they are free: see link_message_cost().
 */
#define LINK_FRAGMENT_SIZE 191
#define LINK_WINDOW_MIN 128
#define LINK_WINDOW_MAX 2304

#define LINK_DEFAULT_CLASS 0xffff

enum link_kind {
	LINK_RDMA,
	LINK_TCP,
	LINK_KINDS
};

/* The values of transport=. */
enum link_choice {
	TRANSPORT_AUTO,
	TRANSPORT_RDMA,
	TRANSPORT_TCP
};
#define TRANSPORT_CHOICES "auto|rdma|tcp"

struct link;

struct link_events {
	/* A dialled link is ready for messages. */
	void (*connected)(struct link *link);
	/* TCP only: where the payload behind @message goes. NULL refuses it and fails the link. */
	void *(*payload_place)(struct link *link, const void *message, size_t size,
			       size_t payload_size);
	/* A message is here, and its payload is in place. It is valid during the call. */
	void (*received)(struct link *link, const void *message, size_t size);
	/* The oldest payload still lent to the link is the owner's again. */
	void (*payload_sent)(struct link *link);
	/* The last callback. The owner must still close the link. -ESHUTDOWN: the peer hung up. */
	void (*failed)(struct link *link, int error, const char *cause);
};

/* What a link runs on. */
struct link_owner {
	struct loop *loop;
	struct link_memory *memory;
	const struct link_events *events;
	void *context;
};

struct link_payload {
	const void *bytes;
	uint32_t size;
	int region; /* of our memory, holding the bytes */
	uint32_t remote_key;
	uint64_t remote_address;
};

struct link_target {
	union address remote, local; /* local may be no address */
	unsigned window, traffic_class;
};

struct link {
	struct link_owner owner;
	enum link_kind kind;
	union address local, remote;
	unsigned window;
	int numa_node;                 /* of the NIC, or NUMA_NODE_ANY */
	unsigned speed;                /* of the NIC in Mb/s, or 0 if that is unknown */
	size_t payload_budget;         /* this much payload in its hands keeps the link busy */
	uint64_t received_at, sent_at; /* when a byte last moved, by the loop's clock */

	/* For transports only. */
	const struct link_transport *transport;
	struct list outgoing;
	unsigned outgoing_count;
	struct task flush, aftermath;
	bool broken;
	int error;
	char cause[160];
};

/* Starts to connect; connected() or failed() follows. */
int link_dial(struct link **link, enum link_kind kind, const struct link_target *target,
	      const struct link_owner *owner, struct failure *failure);

/* Starts a link that came from a listener. Close it if this fails. */
int link_accept(struct link *link, const struct link_owner *owner, struct failure *failure);

/*
 * Queues a copy of @message, to go out at the end of the loop's turn. A @payload stays lent until
 * payload_sent() or link_close(). Trouble is reported later, through failed().
 */
void link_send(struct link *link, const void *message, size_t size,
	       const struct link_payload *payload);

/* Lets the peer of a dialled link write to our memory. Until then, a write breaks the link. */
int link_allow_writes(struct link *link);

/* Names a buffer in @region of our memory to the peer. Both are 0 over TCP, which needs neither. */
void link_expose(struct link *link, int region, const void *buffer, uint32_t *key,
		 uint64_t *address);

/* Marks an accepted link's packets as the peer marks its own. */
void link_set_traffic_class(struct link *link, unsigned traffic_class);

/* On return nothing reads or writes any buffer on this link's behalf, and no callback follows. */
void link_close(struct link *link);

static inline unsigned link_message_cost(size_t size)
{
	return howmany(size, LINK_FRAGMENT_SIZE);
}

static inline const char *link_kind_name(enum link_kind kind)
{
	return kind == LINK_RDMA ? "RDMA" : "TCP";
}

static inline bool link_kind_chosen(enum link_kind kind, enum link_choice choice)
{
	return choice != (kind == LINK_RDMA ? TRANSPORT_TCP : TRANSPORT_RDMA);
}

/* Each new link goes to @arrived, which must see it accepted or closed, on any thread. */
struct listener {
	struct loop *loop;
	void (*arrived)(struct listener *listener, struct link *link);
	/* RDMA only: nothing more will arrive. The owner must close it, and may open it again. */
	void (*lost)(struct listener *listener, const char *cause);

	/* For transports only. */
	enum link_kind kind;
	struct watch watch;
	struct timer resume;
	void *endpoint;
	const void *device; /* the RDMA device that has the address, or NULL for all */
};

/* Set the loop and the callbacks first. -ENODEV: no RDMA device has this address. */
int listener_open(struct listener *listener, enum link_kind kind, const union address *address);
/* Opening in two steps: the first may block, and any thread may take it. Failing closes it. */
int listener_bind(struct listener *listener, enum link_kind kind, const union address *address);
int listener_start(struct listener *listener);
void listener_close(struct listener *listener);
