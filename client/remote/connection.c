/* Speaks the protocol on one link, and believes nothing that the server sends without checking. */
#include "client/remote/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "proto/base/hash.h"

#define PING_TAG UINT16_MAX
#define PINGS_MAX 8 /* their part of the window is kept free */

/* A ping goes out after this much silence, and the server is dead if not a byte follows it. */
#define BUSY_SILENCE (300 * MILLISECOND)
#define IDLE_SILENCE (900 * MILLISECOND)
/* TCP resends after 0.2, 0.6, 1.4 and 3 s. Rather than wait for the last, we dial again. */
#define ANSWER_LIMIT (1750 * MILLISECOND)
#define STREAM_ANSWER_LIMIT (3500 * MILLISECOND) /* a stream cannot be resumed, so be sure */

/*
 * The kernel's own retries of a connect grow too far apart, so we start afresh. One overdue dial is
 * kept, or a server that many clients dial at once would only ever answer those who have left.
 */
#define DIAL_LIMIT (600 * MILLISECOND)
#define DIAL_TIME_MAX SECOND
#define HANDSHAKE_LIMIT (5 * SECOND)

#define REQUEST_LOAD (4 * KIB)
#define PACE_REPLY_MIN (64 * KIB) /* a smaller one shows the round trip */
#define PACE_REPLIES 4

static void close_link(struct link **link)
{
	if (*link)
		link_close(*link);
	*link = NULL;
}

static void hang_up(struct connection *connection)
{
	struct request *request;

	close_link(&connection->link); /* first: it ends the loan of the buffers */
	connection->state = CONNECTION_DOWN;
	explicit_bzero(&connection->key, sizeof(connection->key));
	free(connection->requests);
	free(connection->free_tags);
	connection->requests = NULL;
	connection->free_tags = NULL;
	shares_destroy(&connection->window);

	/* Newest first, since each goes to the front of the queue. */
	while ((request = list_last(&connection->in_flight, struct request, entry))) {
		list_remove(&request->entry);
		queue_returned(connection->queue, request, NULL, false);
	}
}

void connection_close(struct connection *connection)
{
	close_link(&connection->overdue);
	hang_up(connection);
}

static void go_down(struct connection *connection, int error, const char *cause)
{
	connection->error = fail(&connection->cause, error, "%s", cause);
	if (connection->state == CONNECTION_UP)
		client_connection_lost(connection->queue->client, connection->route,
				       connection->kind, connection->outages,
				       connection->cause.text);
	hang_up(connection);
	connection->changed(connection);
}

static void send_hello(struct link *link)
{
	struct connection *connection = link->owner.context;
	struct wire_hello hello = {
		.oldest_version = WIRE_VERSION_OLDEST,
		.newest_version = WIRE_VERSION_NEWEST,
		.dialled_port = address_port(&link->remote),
		.window = link->window,
		.traffic_class = connection->queue->client->options.tos,
		.capabilities = connection->queue->client->needs,
	};
	uint8_t message[WIRE_HANDSHAKE_MAX];
	size_t size;

	if (getentropy(hello.nonce, sizeof(hello.nonce))) {
		go_down(connection, -errno, "the kernel gives no random numbers");
		return;
	}
	address_pack(&link->remote, hello.dialled_host);
	size = wire_encode_hello(message, &hello);
	connection->transcript.size = 0;
	auth_record(&connection->transcript, message, size);
	link_send(link, message, size, NULL);
	connection->state = CONNECTION_GREETING;
}

static void connected(struct link *link)
{
	struct connection *connection = link->owner.context;
	uint64_t now = link->owner.loop->now;

	connection->dial_time = MIN(now - connection->dialled_at, DIAL_TIME_MAX);
	if (link == connection->overdue) {
		close_link(&connection->link);
		connection->link = link;
		connection->overdue = NULL;
		connection->dialled_at = now;
	}
	close_link(&connection->overdue);
	send_hello(link);
}

static int take_challenge(struct connection *connection, const void *message, size_t size,
			  struct failure *failure)
{
	struct link *link = connection->link;
	uint8_t answer[WIRE_HANDSHAKE_MAX];
	struct wire_challenge challenge;
	struct wire_proof proof;
	int error = wire_decode_challenge(message, size, &challenge);

	if (error == -EPROTONOSUPPORT)
		return fail(failure, error,
			    "no common protocol version (the server speaks %u to %u, we %u to %u); "
			    "upgrade the older end",
			    challenge.oldest_version, challenge.newest_version, WIRE_VERSION_OLDEST,
			    WIRE_VERSION_NEWEST);
	if (error || challenge.window < LINK_WINDOW_MIN || challenge.window > link->window ||
	    !auth_record(&connection->transcript, message, size))
		return fail(failure, -EPROTO, "it does not speak Penstock's protocol");
	key_file_get(connection->queue->client->key_file, &connection->key);
	if (!auth_prove(&connection->transcript, &connection->key, AUTH_CLIENT, &proof))
		return fail(failure, -ENOMEM, "OpenSSL cannot compute an HMAC");

	link->window = challenge.window;
	connection->instance = challenge.instance;
	connection->capabilities = challenge.capabilities;
	connection->hold_milliseconds = challenge.hold_milliseconds;
	connection->state = CONNECTION_PROVING;
	connection->asked_at = connection->queue->loop->now;
	link_send(link, answer, wire_encode_proof(answer, &proof), NULL);
	return 0;
}

static int make_tags(struct connection *connection)
{
	unsigned count = connection->link->window - PINGS_MAX;

	connection->requests = calloc(count, sizeof(struct request *));
	connection->free_tags = calloc(count, sizeof(*connection->free_tags));
	if (!connection->requests || !connection->free_tags)
		return -ENOMEM;
	connection->tag_count = connection->free_count = count;
	for (unsigned i = 0; i < count; i++)
		connection->free_tags[i] = count - 1 - i;
	return shares_init(&connection->window, count);
}

static int take_verdict(struct connection *connection, const void *message, size_t size,
			struct failure *failure)
{
	struct client *client = connection->queue->client;
	struct wire_proof proof;

	if (wire_decode_proof(message, size, &proof))
		return fail(failure, -EPROTO, "it does not speak Penstock's protocol");
	if (proof.verdict == WIRE_WRONG_KEY) {
		key_file_refused(client->key_file, &connection->key);
		return fail(failure, -EKEYREJECTED,
			    "the server refused our key; copy its key file here, or name the right "
			    "one with key=");
	}
	if (proof.verdict == WIRE_WRONG_ADDRESS)
		return fail(failure, -EKEYREJECTED,
			    "the server does not own that address; behind NAT or a tunnel, start "
			    "it with --alias %s",
			    address_show(&connection->link->remote).text);
	if (proof.verdict == WIRE_FULL)
		return fail(failure, -EUSERS,
			    "the server is at its limit of connections; use fewer threads=, or "
			    "raise its limit of open files");
	if (!auth_verify(&connection->transcript, &connection->key, AUTH_SERVER, &proof))
		return fail(failure, -EKEYREJECTED,
			    "the server could not prove that it holds our key; check the address");
	if (client->needs & ~connection->capabilities)
		return fail(failure, -EPROTONOSUPPORT,
			    "the server is too old for this client; upgrade the server");
	if (link_allow_writes(connection->link))
		return fail(failure, -EIO, "the RDMA device does not let the server write");
	if (make_tags(connection))
		return fail(failure, -ENOMEM, "out of memory");
	if (client_connection_up(client, connection->route, connection->kind, &connection->instance,
				 &connection->outages))
		return fail(failure, -EXDEV,
			    "it is a different server; all rails must lead to the same one");

	key_file_accepted(client->key_file, &connection->key);
	client->hold_time = connection->hold_milliseconds * MILLISECOND;
	connection->state = CONNECTION_UP;
	connection->id = ++connection->queue->connections_made;
	connection->error = 0;
	connection->bytes_in_flight = connection->doubted_since = connection->pings = 0;
	connection->carried_bytes = connection->carrying_time = 0;
	connection->carries_stream = connection->payload_placed = false;
	connection->round_trip = connection->queue->loop->now - connection->asked_at;
	connection->asked_at = connection->queue->loop->now;
	connection->checksums = client->options.checksum == CHECKSUM_AUTO
					? connection->kind == LINK_TCP
					: client->options.checksum == CHECKSUM_ON;
	connection->changed(connection);
	return 0;
}

static bool carries_path(const struct request *request)
{
	return request->reopening ||
	       (request->operation != WIRE_READ && request->operation != WIRE_FINISH);
}

static size_t path_length(const struct request *request)
{
	return carries_path(request) ? strlen(request->path) : 0;
}

static unsigned window_cost(const struct request *request)
{
	return link_message_cost(WIRE_REQUEST_SIZE + path_length(request) +
				 request->identity_count * sizeof(*request->identities));
}

bool connection_has_room(const struct connection *connection, const struct request *request)
{
	return shares_allow(&connection->window, request->lane, window_cost(request));
}

static bool is_doubted(const struct connection *connection)
{
	return connection->doubted_since > connection->link->received_at;
}

/* One that has gone quiet counts as full, so that new requests take another rail. */
uint64_t connection_load(const struct connection *connection)
{
	return connection->bytes_in_flight + connection->window.held * REQUEST_LOAD +
	       is_doubted(connection) * GIB;
}

uint64_t connection_pace(const struct connection *connection)
{
	return connection->carried_bytes
		       ? connection->carrying_time * KIB / connection->carried_bytes
		       : 0;
}

/* The link has been at this reply since its bytes were read, or since the reply before. */
static void note_pace(struct connection *connection, uint64_t bytes, uint64_t ready_at)
{
	uint64_t now = connection->queue->loop->now;

	if (bytes < PACE_REPLY_MIN)
		return;
	connection->carried_bytes += bytes - connection->carried_bytes / PACE_REPLIES;
	connection->carrying_time += now - MAX(ready_at, connection->carried_at) -
				     connection->carrying_time / PACE_REPLIES;
	connection->carried_at = now;
}

static void *next_bytes(const struct request *request)
{
	return (char *)request->buffer + request->received;
}

static void send_request(struct connection *connection, const struct wire_request *request)
{
	uint8_t message[WIRE_REQUEST_SIZE + WIRE_PATH_MAX];

	link_send(connection->link, message, wire_encode_request(message, request), NULL);
	connection->asked_at = connection->queue->loop->now;
}

void connection_send(struct connection *connection, struct request *request)
{
	struct wire_request wire = {
		.operation = request->reopening ? WIRE_OPEN : request->operation,
		.flags = request->flags | (request->reopening ? WIRE_SAME_FILE : 0) |
			 (connection->checksums ? WIRE_CHECKSUM : 0),
		.tag = connection->free_tags[--connection->free_count],
		.identity = request->identity,
		.offset = request->offset + request->received,
		.path = request->path,
		.path_length = path_length(request),
		.identities = request->identities,
		.identity_count = request->identity_count,
	};

	wire.length = request->operation == WIRE_READ
			      ? wire_first_piece(wire.offset, request->length - request->received)
			      : request->length;
	wire.length = MIN(wire.length, request->piece ?: wire.length);
	if (wire.length)
		link_expose(connection->link, request->region, next_bytes(request),
			    &wire.remote_key, &wire.remote_address);
	request->asked = wire.length;
	request->sent_at = connection->queue->loop->now;
	request->window_cost = window_cost(request);
	connection->requests[wire.tag] = request;
	connection->bytes_in_flight += wire.length;
	shares_take(&connection->window, request->lane, request->window_cost, 0);
	list_append(&connection->in_flight, &request->entry);
	send_request(connection, &wire);
}

/* The request that @reply answers, if it is an answer that the request could have. */
static struct request *match(const struct connection *connection, const struct wire_reply *reply)
{
	struct request *request =
		reply->tag < connection->tag_count ? connection->requests[reply->tag] : NULL;

	if (!request || reply->length > request->asked)
		return NULL;
	if (!reply->error && (request->operation == WIRE_LOOKUP ||
			      request->operation == WIRE_OPEN || request->operation == WIRE_XATTRS))
		return reply->body == WIRE_BODY_ATTRIBUTES ? request : NULL;
	if (!reply->error && request->operation == WIRE_STATFS)
		return reply->body == WIRE_BODY_SPACE ? request : NULL;
	return request;
}

static void *payload_place(struct link *link, const void *message, size_t size, size_t payload_size)
{
	struct connection *connection = link->owner.context;
	struct wire_reply reply;
	struct request *request;
	int error;

	if (connection->state != CONNECTION_UP)
		return NULL;
	error = wire_decode_reply(message, size, &reply);
	counter_add(&connection->queue->counters.checksum_errors, error == -EBADMSG);
	request = error || reply.length != payload_size ? NULL : match(connection, &reply);
	connection->payload_placed = request;
	return request ? next_bytes(request) : NULL;
}

static void count_read(struct connection *connection, struct request *request,
		       const struct wire_reply *reply)
{
	struct queue *queue = connection->queue;
	struct tally *rail = &queue->counters.rails[connection->route - queue->client->routes];
	struct outcome outcome = { reply->length, queue->loop->now - request->sent_at,
				   reply->error == -EIO };
	uint64_t at_drive = request->stream_connection ? 0 : MIN(reply->position, outcome.latency);

	if ((request->operation != WIRE_READ && request->operation != WIRE_OPEN) ||
	    (!outcome.bytes && !outcome.failed))
		return;
	request->drive_time += at_drive;
	note_pace(connection, outcome.bytes, request->sent_at + at_drive);
	tally_read(rail, &outcome);
	tally_wait(rail, outcome.latency, at_drive);
}

static void complete(struct connection *connection, struct request *request,
		     const struct wire_reply *reply)
{
	struct queue *queue = connection->queue;
	bool checked = connection->checksums && reply->length;

	connection->requests[reply->tag] = NULL;
	connection->free_tags[connection->free_count++] = reply->tag;
	connection->bytes_in_flight -= request->asked;
	shares_give_back(&connection->window, request->lane, request->window_cost, 0);
	list_remove(&request->entry);

	if (request->operation == WIRE_OPEN && !reply->error && (request->flags & WIRE_STREAMS) &&
	    (reply->attributes.flags & WIRE_STREAM)) {
		request->stream_connection = connection->id;
		connection->carries_stream = true;
	}
	count_read(connection, request, reply);
	connection->round_trip = MIN(connection->round_trip, queue->loop->now - request->sent_at);
	request->round_trip = connection->round_trip;
	counter_add(&queue->counters.checksummed_bytes, checked ? reply->length : 0);
	queue_returned(queue, request, reply,
		       checked && crc32c(next_bytes(request), reply->length) != reply->checksum);
}

static int take_reply(struct connection *connection, const void *message, size_t size,
		      struct failure *failure)
{
	bool data_in_place = connection->kind == LINK_RDMA || connection->payload_placed;
	struct wire_reply reply;
	struct request *request;
	int error = wire_decode_reply(message, size, &reply);

	connection->payload_placed = false;
	if (error == -EBADMSG) {
		counter_add(&connection->queue->counters.checksum_errors, 1);
		return fail(failure, error, "a reply failed its checksum");
	}
	if (!error && reply.tag == PING_TAG && connection->pings) {
		connection->pings--;
		return 0;
	}
	request = error ? NULL : match(connection, &reply);
	if (!request || (reply.length && !data_in_place))
		return fail(failure, -EPROTO, "the server broke the protocol");
	complete(connection, request, &reply);
	return 0;
}

static void received(struct link *link, const void *message, size_t size)
{
	struct connection *connection = link->owner.context;
	struct failure failure;
	int error;

	if (connection->state == CONNECTION_UP)
		error = take_reply(connection, message, size, &failure);
	else if (connection->state == CONNECTION_GREETING)
		error = take_challenge(connection, message, size, &failure);
	else if (connection->state == CONNECTION_PROVING)
		error = take_verdict(connection, message, size, &failure);
	else
		error = fail(&failure, -EPROTO, "it does not speak Penstock's protocol");
	if (error)
		go_down(connection, error, failure.text);
}

static void failed(struct link *link, int error, const char *cause)
{
	struct connection *connection = link->owner.context;

	if (link == connection->overdue)
		close_link(&connection->overdue);
	else
		go_down(connection, error, cause);
}

static const struct link_events events = {
	.connected = connected,
	.payload_place = payload_place,
	.received = received,
	.failed = failed,
};

void connection_dial(struct connection *connection, const union address *remote)
{
	struct queue *queue = connection->queue;
	struct link_owner owner = { queue->loop, queue->client->memory, &events, connection };
	struct link_target target = {
		.remote = *remote,
		.local = connection->route->local,
		.window = client_link_window(queue->client),
		.traffic_class = queue->client->options.tos,
	};
	struct failure failure;
	int error = link_dial(&connection->link, connection->kind, &target, &owner, &failure);

	connection->state = CONNECTION_DIALLING;
	connection->dialled_at = queue->loop->now;
	if (error)
		go_down(connection, error, failure.text);
}

/* A request that is on the wire gets its buffer back only when the connection is gone. */
static bool holds_overdue_request(const struct connection *connection, uint64_t now)
{
	list_for_each(request, &connection->in_flight, struct request, entry) {
		if (request->deadline && request->deadline <= now)
			return true;
	}
	return false;
}

/* Any byte proves life, so a slow drive or a full link is never taken for a dead server. */
static void watch_server(struct connection *connection, uint64_t now)
{
	uint64_t heard_at = connection->link->received_at;
	uint64_t patience = list_empty(&connection->in_flight) ? IDLE_SILENCE : BUSY_SILENCE;
	bool doubted = is_doubted(connection);
	bool silent = now - heard_at >= patience;

	if (doubted && now - connection->doubted_since >=
			       (connection->carries_stream ? STREAM_ANSWER_LIMIT : ANSWER_LIMIT)) {
		go_down(connection, -ETIMEDOUT, "the server has stopped answering");
		return;
	}
	if (silent && !doubted)
		connection->doubted_since = now;
	/* The server, too, wants to hear from us. */
	if (((silent && !doubted) || now - connection->asked_at >= IDLE_SILENCE) &&
	    connection->pings < PINGS_MAX) {
		connection->pings++;
		send_request(connection,
			     &(struct wire_request){ .operation = WIRE_PING, .tag = PING_TAG });
	}
}

static void give_up_dial(struct connection *connection)
{
	if (!connection->overdue) {
		connection->overdue = connection->link;
		connection->link = NULL;
	}
	go_down(connection, -ETIMEDOUT, "no answer");
}

/* A stream cannot be resumed, so its connection keeps the key that it has. */
static bool should_change_key(const struct connection *connection)
{
	return !connection->carries_stream &&
	       key_file_has_replaced(connection->queue->client->key_file, &connection->key);
}

void connection_tick(struct connection *connection)
{
	uint64_t now = connection->queue->loop->now, age = now - connection->dialled_at;

	switch (connection->state) {
	case CONNECTION_DOWN:
		break;
	case CONNECTION_DIALLING:
		if (age >= DIAL_LIMIT + 2 * connection->dial_time)
			give_up_dial(connection);
		break;
	case CONNECTION_GREETING:
	case CONNECTION_PROVING:
		if (age >= HANDSHAKE_LIMIT)
			go_down(connection, -ETIMEDOUT, "no answer to the handshake");
		break;
	case CONNECTION_UP:
		if (holds_overdue_request(connection, now))
			go_down(connection, -ETIMEDOUT, "a request has timed out");
		else if (client_has_moved(connection->queue->client, connection->route,
					  &connection->instance))
			go_down(connection, -EXDEV, "another rail has reached a different server");
		else if (should_change_key(connection))
			go_down(connection, -EKEYEXPIRED, "we have another key now");
		else
			watch_server(connection, now);
	}
}

void connection_init(struct connection *connection, struct queue *queue, struct route *route,
		     enum link_kind kind, void (*changed)(struct connection *connection))
{
	*connection = (struct connection){
		.queue = queue,
		.route = route,
		.kind = kind,
		.changed = changed,
		.dial_time = DIAL_TIME_MAX,
	};
	list_init(&connection->in_flight);
}
