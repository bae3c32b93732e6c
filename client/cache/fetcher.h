/* One thread's way to the server, and the choice of the thread whose connections carry a read. */
#pragma once

#include "client/cache/claims.h"
#include "client/cache/meter.h"

struct fetcher {
	struct cache *cache;
	struct queue *queue;
	struct borrower borrower;
	struct mount_meter meter;

	struct fetcher *next; /* those of a mount form a ring */
	unsigned room;        /* for reads on its connections */
	unsigned spread;      /* over how many fetchers its bulk reads may go */
	atomic_uint load, arriving;
};

static inline struct fetcher *fetcher_of(struct borrower *borrower)
{
	return container_of(borrower, struct fetcher, borrower);
}

/*
 * Submits the slot's request here, or on a fetcher with less to do. The request's context becomes
 * that fetcher. done() comes on its thread, and must call fetcher_unload().
 */
void fetcher_submit(struct fetcher *fetcher, struct slot *slot);
void fetcher_unload(struct fetcher *fetcher);
/* Before its queue is destroyed: turns its loop until all that was handed to it is in there. */
void fetcher_take_arrivals(struct fetcher *fetcher);
