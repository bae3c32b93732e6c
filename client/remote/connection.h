/* One link to the server: its handshake, its tags, and the watch on whether the server lives. */
#pragma once

#include "client/remote/queue.h"

enum connection_state {
	CONNECTION_DOWN,
	CONNECTION_DIALLING,
	CONNECTION_GREETING,
	CONNECTION_PROVING,
	CONNECTION_UP,
};

struct connection {
	struct queue *queue;
	struct route *route;
	enum link_kind kind;
	/* It is up, or has gone down; then error and cause say why. */
	void (*changed)(struct connection *connection);

	enum connection_state state;
	int error;
	struct failure cause;
	struct link *link;
	struct link *overdue; /* a dial that ran out of time, and may yet get through */
	uint64_t id, dialled_at, dial_time;
	unsigned outages; /* of the route, when this came up */
	struct auth_transcript transcript;
	struct key key; /* that it has proved */
	struct wire_identity instance;
	uint32_t capabilities, hold_milliseconds; /* as the challenge gave them */

	struct request **requests; /* by tag */
	uint16_t *free_tags;
	unsigned tag_count, free_count;
	struct shares window;
	struct list in_flight; /* oldest first */
	uint64_t bytes_in_flight;
	uint64_t carried_at, carried_bytes, carrying_time; /* the latest replies weigh most */
	uint64_t round_trip;                               /* the quickest, from the handshake on */
	bool checksums, payload_placed, carries_stream;

	unsigned pings;
	uint64_t asked_at, doubted_since; /* when we last sent; when we pinged a silent server */
};

void connection_init(struct connection *connection, struct queue *queue, struct route *route,
		     enum link_kind kind, void (*changed)(struct connection *connection));
void connection_dial(struct connection *connection, const union address *remote);
/* Ends it without a word, and returns its requests to the queue. */
void connection_close(struct connection *connection);
/* Pings, and fails the connection if a time limit has passed. */
void connection_tick(struct connection *connection);

bool connection_has_room(const struct connection *connection, const struct request *request);
uint64_t connection_load(const struct connection *connection);
/* Nanoseconds for a KiB, lately; 0 if it has carried no large reply. */
uint64_t connection_pace(const struct connection *connection);
void connection_send(struct connection *connection, struct request *request);
