/* What the files of the RDMA transport share. */
#pragma once

#include <rdma/rdma_cma.h>

#include "proto/link/transport.h"

/* A receive holds one fragment, after a byte that says whether more of the message follows. */
#define RDMA_CELL_SIZE (1UL + LINK_FRAGMENT_SIZE)
#define RDMA_SEND_CELLS 128U

/* A memory's registrations with one device. It is kept for the next link. */
struct rdma_domain {
	struct list entry;
	struct ibv_context *device;
	struct ibv_context **device_hold; /* keeps librdmacm from closing the device */
	struct ibv_pd *pd;
	atomic_uint links;
	struct ibv_mr *regions[LINK_REGIONS_MAX];
};

struct rdma_link {
	struct link link;
	struct rdma_resolution *resolution; /* of a dial, until it yields the channel and the id */
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct watch channel_watch;
	bool dialled;
	struct ibv_qp *withheld; /* from the id, while it connects */

	struct rdma_domain *domain;
	struct ibv_comp_channel *notifications;
	struct watch notification_watch;
	struct ibv_cq *cq;
	struct poller poller;
	bool armed;
	unsigned inline_limit;

	/* The send cells, then a window of receive cells. The peer has no access to them. */
	uint8_t *cells;
	struct ibv_mr *cell_region;

	/* Send cells ever posted, known to be free again, and covered by a signalled request. */
	uint64_t posted, retired, signalled;
	bool cell_has_payload[RDMA_SEND_CELLS];

	size_t assembled;
	uint8_t assembly[LINK_MESSAGE_MAX];
};

static inline struct rdma_link *to_rdma(struct link *link)
{
	return container_of(link, struct rdma_link, link);
}

/* memory.c */
int rdma_domain_get(struct link_memory *memory, struct ibv_context *device,
		    struct rdma_domain **domain, struct failure *failure);
void rdma_domain_put(struct rdma_domain *domain);
/* Does the part of rdma_domain_get() that may wait for a device node. Not for a loop's thread. */
void rdma_open_devices(void);
/* Describes errno after a verb that pins @size bytes has failed. */
int rdma_explain(struct failure *failure, const char *action, size_t size);

/* rdma.c: may wait for the device node. NULL with errno, which is ENODEV if there is no RDMA. */
struct rdma_event_channel *rdma_channel_open(void);

/* rdma_resolve.c: returns a descriptor that becomes readable when it is time to finish. */
int rdma_resolution_start(struct rdma_resolution **resolution, const struct link_target *target,
			  struct failure *failure);
/* Never waits: too early, it gives the dial up. Whatever it stores in @rdma is the caller's. */
int rdma_resolution_finish(struct rdma_resolution *resolution, struct rdma_link *rdma,
			   struct failure *failure);

/* rdma_gate.c: withhold after rdma_connect(), then establish at the response or give back. */
void rdma_gate_withhold(struct rdma_link *rdma);
int rdma_gate_establish(struct rdma_link *rdma);
void rdma_gate_give_back(struct rdma_link *rdma);
int rdma_gate_open(struct link *link);

/* rdma_queue.c */
int rdma_queue_create(struct rdma_link *rdma, struct failure *failure);
void rdma_queue_destroy(struct rdma_link *rdma);
void rdma_queue_flush(struct link *link);
/* Delivers what has completed. True if there was any. */
bool rdma_queue_poll(struct rdma_link *rdma);
