/* Admits a client, takes its requests, and feeds its replies to the link at the link's own pace. */
#include "server/session.h"

#include <errno.h>

#include "proto/base/hash.h"
#include "server/io/job.h"
#include "server/key_users.h"
#include "server/stream.h"

#define HANDSHAKE_LIMIT (5 * SECOND)
#define SILENCE_LIMIT (4500 * MILLISECOND) /* clients send something every second */
#define STALL_TIME (200 * MILLISECOND)
#define STALL_LIMIT (10 * SECOND)

/* Each payload holds a slot, so a small one must not count as nothing. */
#define PAYLOAD_COST_MIN (64 * KIB)
/* Read beyond what the link takes, to have the next payload ready. */
#define FINISHED_BUDGET MIB

static size_t cost_of(const struct job *job)
{
	return MAX(job->reply.length, PAYLOAD_COST_MIN);
}

static void send_reply(struct session *session, struct job *job)
{
	struct link_payload payload = {
		.bytes = job->data,
		.size = job->reply.length,
		.region = job->region,
		.remote_key = job->request.remote_key,
		.remote_address = job->request.remote_address,
	};
	uint8_t message[WIRE_REPLY_MAX];

	/* Only now, so that TCP's copy finds the bytes in the cache. */
	if (payload.size && (job->request.flags & WIRE_CHECKSUM))
		job->reply.checksum = crc32c(payload.bytes, payload.size);
	link_send(session->connection, message, wire_encode_reply(message, &job->reply), &payload);
	session->window_used -= job->window_cost;
	if (!payload.size) {
		job_end(job);
		return;
	}
	if (!session->lent_cost)
		session->lent_since = session->worker->loop.now;
	job->state = JOB_LENT;
	list_append(&session->lent, &job->entry);
	session->lent_cost += cost_of(job);
}

/* The link gets no more than keeps it busy: what it holds, nothing can overtake or take back. */
static void feed_link(struct session *session)
{
	size_t budget = session->connection->payload_budget;
	struct job *job;

	while (session->lent_cost < budget &&
	       (job = list_pop(&session->finished, struct job, entry))) {
		session->finished_cost -= cost_of(job);
		send_reply(session, job);
	}
	session->account.congested = session->stalled || session->finished_cost >= FINISHED_BUDGET;
}

static bool is_urgent(const struct job *job)
{
	return job->reply.length <= PAYLOAD_COST_MIN && !job->stream && !job->ticket.ahead;
}

/* What @job goes in front of. Small replies that somebody waits for pass the others. */
static struct list *place_for(struct session *session, const struct job *job)
{
	if (is_urgent(job)) {
		list_for_each(other, &session->finished, struct job, entry) {
			if (!is_urgent(other) && other->passes < PASSES_MAX) {
				other->passes++;
				return &other->entry;
			}
		}
	}
	return &session->finished;
}

void session_reply(struct session *session, struct job *job)
{
	if (session->state != SESSION_SERVING) {
		job_end(job);
		return;
	}
	if (!job->reply.length && !job->stream) {
		send_reply(session, job);
		return;
	}
	job->state = JOB_FINISHED;
	list_append(place_for(session, job), &job->entry);
	session->finished_cost += cost_of(job);
	feed_link(session);
}

static void payload_sent(struct link *link)
{
	struct session *session = link->owner.context;
	struct job *job = list_pop(&session->lent, struct job, entry);

	session->lent_cost -= cost_of(job);
	session->stalled = false;
	job_end(job);
	feed_link(session);
}

static void refuse(struct session *session, const char *cause)
{
	log_unless_repeated("refused %s: %s", address_show_host(&session->connection->remote).text,
			    cause);
	counter_add(&session->worker->counters.clients_refused, 1);
	/* The client hangs up when it has read why. */
	session->state = SESSION_REFUSED;
}

static int take_hello(struct session *session, const void *message, size_t size)
{
	struct wire_challenge challenge = {
		.oldest_version = WIRE_VERSION_OLDEST,
		.newest_version = WIRE_VERSION_NEWEST,
		.instance = session->worker->server->instance,
	};
	struct link *link = session->connection;
	uint8_t answer[WIRE_HANDSHAKE_MAX];
	int error = wire_decode_hello(message, size, &session->hello);

	if (error == -EPROTONOSUPPORT) {
		refuse(session, "no common protocol version; upgrade the older end");
	} else if (error || session->hello.window < LINK_WINDOW_MIN ||
		   !auth_record(&session->transcript, message, size)) {
		return -EPROTO;
	} else {
		challenge.version = MIN(session->hello.newest_version, WIRE_VERSION_NEWEST);
		challenge.window = link->window = MIN(link->window, session->hello.window);
		session->capabilities = session->hello.capabilities & WIRE_CAPABILITIES;
		challenge.capabilities = session->capabilities;
		if (session->hello.capabilities)
			challenge.hold_milliseconds =
				session->worker->server->settings->hold / MILLISECOND;
		arc4random_buf(challenge.nonce, sizeof(challenge.nonce));
		session->state = SESSION_PROVING;
	}
	size = wire_encode_challenge(answer, &challenge);
	auth_record(&session->transcript, answer, size);
	link_send(link, answer, size, NULL);
	return 0;
}

/* A proof made for another address was meant for somebody else, who has passed it on. */
static bool dialled_us(const struct session *session)
{
	union address dialled =
		address_unpack(session->hello.dialled_host, session->hello.dialled_port);
	const struct server *server = session->worker->server;

	for (unsigned i = 0; i < server->alias_count; i++) {
		if (address_equal(&dialled, &server->aliases[i]))
			return true;
	}
	return address_equal(&dialled, &session->connection->local);
}

static int take_proof(struct session *session, const void *message, size_t size)
{
	const struct server *server = session->worker->server;
	struct wire_proof proof, verdict = {};
	uint8_t answer[WIRE_HANDSHAKE_MAX];

	if (wire_decode_proof(message, size, &proof))
		return -EPROTO;
	if (!catalog_admit(session->worker->catalog, &session->transcript, &proof,
			   &session->access)) {
		verdict.verdict = WIRE_WRONG_KEY;
		refuse(session, "wrong key");
	} else if (!dialled_us(session)) {
		verdict.verdict = WIRE_WRONG_ADDRESS;
		refuse(session, "it dialled an address that is not ours; if that is NAT or a "
				"tunnel, add --alias");
	} else if (server->admitted >= server->limits.connections) {
		verdict.verdict = WIRE_FULL;
		refuse(session, "the limit of connections is reached");
	} else if (auth_prove(&session->transcript, &session->access.key, AUTH_SERVER, &verdict)) {
		link_set_traffic_class(session->connection, session->hello.traffic_class);
		meter_session_opened(session);
		if (!key_users_add(&session->access.key, session->meter.client.text))
			return -ENOMEM;
		session->state = SESSION_SERVING;
		session->worker->server->admitted++;
	} else {
		return -ENOMEM;
	}
	link_send(session->connection, answer, wire_encode_proof(answer, &verdict), NULL);
	return 0;
}

static int take_request(struct session *session, const void *message, size_t size)
{
	struct wire_request request;
	unsigned cost = link_message_cost(size);
	int error = wire_decode_request(message, size, &request);

	if (error)
		return error;
	session->window_used += cost;
	if (session->window_used > session->connection->window ||
	    (wire_request_needs(&request) & ~session->capabilities))
		return -EPROTO;
	return job_start(session, &request, cost);
}

static void received(struct link *link, const void *message, size_t size)
{
	struct session *session = link->owner.context;
	int error = -EPROTO;

	if (session->state == SESSION_SERVING)
		error = take_request(session, message, size);
	else if (session->state == SESSION_GREETING)
		error = take_hello(session, message, size);
	else if (session->state == SESSION_PROVING)
		error = take_proof(session, message, size);

	if (error == -EBADMSG)
		session_close(session, "a request failed its checksum; check the network");
	else if (error)
		session_close(session,
			      error == -EPROTO ? "it broke the protocol" : strerror(-error));
}

static void *refuse_payload(struct link *link, const void *message, size_t size,
			    size_t payload_size)
{
	return NULL;
}

static void failed(struct link *link, int error, const char *cause)
{
	bool hung_up = error == -ESHUTDOWN || error == -ECONNRESET || error == -EPIPE ||
		       error == -ECONNREFUSED; /* an RDMA dial that was given up */

	session_close(link->owner.context, hung_up ? NULL : cause);
}

static const struct link_events events = {
	.payload_place = refuse_payload,
	.received = received,
	.payload_sent = payload_sent,
	.failed = failed,
};

/* Reads can be done again, so a client that has stopped reading need not keep their slots. */
static void take_back_slots(struct session *session)
{
	session->stalled = session->account.congested = true;
	list_for_each_safe(job, &session->finished, struct job, entry) {
		if (job->read.descriptor && job->reply.length) {
			list_remove(&job->entry);
			session->finished_cost -= cost_of(job);
			job_redo(job);
		}
	}
}

static void end_handshake(struct session *session)
{
	session_close(session,
		      session->state == SESSION_REFUSED ? NULL : "it did not finish the handshake");
}

void session_check(struct session *session)
{
	const struct link *link = session->connection;
	uint64_t now = session->worker->loop.now, stuck_for = 0, alive_at;

	if (session->state != SESSION_SERVING) {
		if (now - session->opened_at > HANDSHAKE_LIMIT)
			end_handshake(session);
		return;
	}
	if (session->lent_cost)
		stuck_for = now - MAX(link->sent_at, session->lent_since);
	/* On a slow link its pings may wait for replies that are still on their way. */
	alive_at = session->lent_cost ? MAX(link->received_at, link->sent_at) : link->received_at;

	if (now - alive_at > SILENCE_LIMIT)
		session_close(session, "it has fallen silent");
	else if (stuck_for > STALL_LIMIT)
		session_close(session, "it has stopped reading");
	else if (stuck_for > STALL_TIME)
		take_back_slots(session);
}

static void release(struct task *task)
{
	struct session *session = container_of(task, struct session, release);

	list_remove(&session->entry);
	free(session);
}

void session_job_ended(struct session *session)
{
	if (session->state == SESSION_CLOSED && list_empty(&session->jobs))
		loop_defer(&session->worker->loop, &session->release);
}

static void uncount(struct worker *worker)
{
	worker->connections--;
	worker->server->connections--;
}

void session_close(struct session *session, const char *cause)
{
	if (session->state == SESSION_CLOSED)
		return;
	if (cause && session->state == SESSION_SERVING)
		log_line("dropped %s: %s", session->peer.text, cause);
	else if (cause)
		log_unless_repeated("dropped %s: %s",
				    address_show_host(&session->connection->remote).text, cause);
	counter_add(&session->worker->counters.clients_dropped, cause != NULL);

	if (session->state == SESSION_SERVING) {
		session->worker->server->admitted--;
		key_users_remove(&session->access.key, session->meter.client.text);
	}
	session->state = SESSION_CLOSED;
	link_close(session->connection); /* first: it ends the loan of the slots */
	session->connection = NULL;
	uncount(session->worker);
	list_for_each_safe(job, &session->jobs, struct job, session_link)
		job_abandon(job);
	streams_abandon(session);
	session_job_ended(session);
}

/* At the limit, those who have not shown a key go first, so that they can keep nobody out. */
static void make_room(struct worker *worker)
{
	const struct server *server = worker->server;

	list_for_each(session, &worker->sessions, struct session, entry) {
		if (server->connections <= server->limits.connections)
			break;
		if (session->state != SESSION_SERVING)
			end_handshake(session);
	}
}

void session_open(struct worker *worker, struct link *link)
{
	struct session *session = calloc(1, sizeof(*session));
	struct link_owner owner = { &worker->loop, worker->server->memory, &events, session };
	struct failure failure;
	int error;

	if (!session) {
		link_close(link);
		uncount(worker);
		return;
	}
	make_room(worker);
	session->worker = worker;
	session->connection = link;
	session->peer = address_show(&link->remote);
	session->opened_at = worker->loop.now;
	task_init(&session->release, release);
	list_init(&session->jobs);
	list_init(&session->streams);
	list_init(&session->finished);
	list_init(&session->lent);
	account_init(&session->account);
	list_append(&worker->sessions, &session->entry);

	error = link_accept(link, &owner, &failure);
	if (error)
		failed(link, error, failure.text);
}
