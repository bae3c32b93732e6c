/*
 * A queue's presence on one route: it keeps a connection up, over RDMA whenever that is possible.
 */
#pragma once

#include "client/remote/connection.h"

struct attempts {
	unsigned failures; /* in a row */
	unsigned address;  /* which of the route's to dial */
	uint64_t next_at;
};

struct rail {
	struct queue *queue;
	struct route *route;
	struct connection connections[LINK_KINDS];
	struct attempts attempts[LINK_KINDS];
	uint64_t without_rdma_since; /* 0 while RDMA is up */
	bool started;                /* it has connected or given its verdict */
};

void rail_init(struct rail *rail, struct queue *queue, struct route *route);
void rail_close(struct rail *rail);
/* Dials and pings as needed. True if it wants the next tick soon. */
bool rail_tick(struct rail *rail);

/* The connection for new requests, or the one with the id @wanted if that is not 0; or NULL. */
struct connection *rail_connection(struct rail *rail, uint64_t wanted);

/* For the first connect: whether every way has been tried, and whether the result will do. */
bool rail_settled(const struct rail *rail);
int rail_verdict(struct rail *rail, struct failure *failure);
