/*
 * A queue carries requests to the server and sees each of them through: it spreads them over the
 * rails, reconnects, sends again, reopens files and checks checksums. It has no thread: it lives on
 * its caller's loop, which must keep turning, or the server takes it for dead.
 *
 * A request, with all that it points to, is lent from queue_submit() until done(), which comes
 * exactly once, from the loop, and only when nothing can write to the buffer any more.
 */
#pragma once

#include "client/remote/client.h"
#include "proto/base/share.h"

struct request {
	uint8_t operation;
	uint16_t flags;
	struct wire_identity identity;
	uint64_t offset;
	uint64_t length; /* of the buffer. A READ may have any; others, one block at most. */
	void *buffer;
	int region;
	const char *path;                       /* a READ needs it too, to open the file again */
	const struct wire_identity *identities; /* for RENEW, whose path is "" */
	unsigned identity_count;
	uint64_t deadline; /* for -ETIMEDOUT; 0 is none. Meeting it may cost the connection. */
	const atomic_bool
		*abandoned; /* if set by any thread, -ECANCELED may come in place of a resend */
	void (*done)(struct request *request);
	void *context;
	uint32_t piece; /* unless 0, a READ asks for no more than this at a time */

	/* Set by the OPEN of a stream. Requests that carry it fail if that connection does. */
	uint64_t stream_connection;

	int error;
	uint64_t received; /* for a READ of a file, less than the length only at its end */
	struct wire_reply reply;
	uint64_t submitted_at, finished_at, drive_time;
	uint64_t round_trip; /* of the connection that answered, with nothing queued on it */

	/* The queue's own. */
	struct list entry;
	uint64_t lane, sent_at;
	const struct route *route; /* that it took last */
	uint32_t asked;
	uint8_t window_cost, mismatches;
	bool reopening;
};

struct queue {
	struct client *client;
	struct loop *loop;
	struct client_counters counters;

	struct rail *rails;
	bool unattended; /* nobody connects it: requests wait as they do in an outage */
	unsigned next_rail;
	uint64_t connections_made;
	struct list waiting_reads, waiting_others;
	struct shares reads;
	unsigned depth;
	struct task pump;
	struct timer tick;
};

/* At most @depth reads are in flight; more wait their turn. */
int queue_create(struct queue **queue, struct client *client, struct loop *loop, unsigned depth,
		 struct failure *failure);
/* Ends all requests with -ESHUTDOWN. Their callbacks must not submit. */
void queue_destroy(struct queue *queue);

/* Turns the loop until each rail has connected or failed once. The first one must connect. */
int queue_connect(struct queue *queue, struct failure *failure);
int queue_connect_by(struct queue *queue, uint64_t deadline, struct failure *failure);

/* The link that the rail with this @index has at present, or NULL. */
const struct link *queue_link(struct queue *queue, unsigned index);
/* Of the NIC that the first rail uses, or NUMA_NODE_ANY. */
int queue_numa_node(struct queue *queue);

void queue_submit(struct queue *queue, struct request *request);

/* Submits with the client's timeout, and turns the loop until the request is done. */
int queue_call(struct queue *queue, struct request *request);
int queue_call_within(struct queue *queue, struct request *request, uint64_t timeout);

/* The same for all paths in one export. */
uint64_t queue_lane(const char *path);

/* For connections: the request is no longer on the wire. @reply is NULL if the connection broke. */
void queue_returned(struct queue *queue, struct request *request, const struct wire_reply *reply,
		    bool damaged);
void queue_wake(struct queue *queue);
