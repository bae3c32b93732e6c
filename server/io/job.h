/*
 * A job is one request, from its arrival until its reply has left. It stays on its worker's loop.
 */
#pragma once

#include "proto/base/pool.h"
#include "server/export/query.h"
#include "server/session.h"

enum job_state {
	JOB_RUNNING,
	JOB_QUERYING, /* on the worker's own thread */
	JOB_IN_POOL,
	JOB_PAUSED,    /* waits for its timer */
	JOB_IN_STREAM, /* waits for a stream's producer */
	JOB_SCHEDULED, /* waits for a slot */
	JOB_ON_DISK,   /* or waits for a block that another job is reading */
	JOB_FINISHED,  /* waits for the link */
	JOB_LENT,
};

struct job {
	struct session *session;
	struct list session_link;
	struct list entry; /* on the list that its state stands for */
	enum job_state state;
	unsigned window_cost;

	struct wire_request request;
	struct wire_reply reply;

	struct job_meter meter;
	struct ticket ticket;
	struct block *block;
	char *data; /* of the reply: within the block, if there is one */
	int region;

	/* A job uses what it needs of these. OPEN is a query and then a read. */
	struct query query;
	bool answered_from_cache;
	struct work work;
	struct timer pause;
	bool measures_space; /* it has its export's turn for that */
	struct disk_read read;
	struct block_waiter waiter;
	bool alone;      /* its read must not be shared */
	unsigned passes; /* urgent replies that were put right in front of it */
	struct stream *stream;

	char path[];
};

int job_start(struct session *session, const struct wire_request *request, unsigned window_cost);
/* Queues for a slot. */
void job_schedule(struct job *job);
void job_return_slot(struct job *job);
/* Gives the slot back, and queues for another. */
void job_redo(struct job *job);
void job_answer(struct job *job, int error);
void job_end(struct job *job);
/* The session has closed: ends the job now, or when the drive or the pool is done with it. */
void job_abandon(struct job *job);

/* Hands free slots to waiting jobs: the worker's task, and the call that makes it run. */
void jobs_dispatch(struct task *task);
void jobs_wake(struct worker *worker);
