/* One client connection, from its handshake to its last job. It belongs to its worker's thread. */
#pragma once

#include "server/worker.h"

struct job;

enum session_state {
	SESSION_GREETING,
	SESSION_PROVING,
	SESSION_SERVING,
	SESSION_REFUSED,
	SESSION_CLOSED
};

struct session {
	struct list entry;
	struct worker *worker;
	struct link *connection;
	enum session_state state;
	struct address_text peer;
	uint64_t opened_at;
	struct task release;

	struct auth_transcript transcript;
	struct wire_hello hello;
	uint32_t capabilities;
	struct access access;

	struct list jobs, streams;
	unsigned window_used;
	struct account account;
	struct session_meter meter;

	/* Replies with data: those that wait for the link, and those lent to it, oldest first. */
	struct list finished, lent;
	size_t finished_cost, lent_cost;
	uint64_t lent_since;
	bool stalled;
};

void session_open(struct worker *worker, struct link *link);
/* Logs @cause unless it is NULL. The session is freed once its last job has ended. */
void session_close(struct session *session, const char *cause);
/* Drops a client that is dead, hung or not reading. Call it a few times a second. */
void session_check(struct session *session);

/* Sends the job's reply and ends the job, now or when the link has room. */
void session_reply(struct session *session, struct job *job);
void session_job_ended(struct session *session);
