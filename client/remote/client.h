/*
 * A client is one server as this process knows it: its addresses, the key, the options, and the
 * buffers that it may write to. Requests go through queues (queue.h), which share the client.
 * Any thread may call.
 */
#pragma once

#include "client/remote/key_file.h"
#include "client/remote/options.h"
#include "client/remote/redial.h"
#include "proto/auth.h"
#include "proto/link/link.h"
#include "proto/stats/tally.h"

#define RAILS_MAX (1 + SETTING_TEXTS_MAX)
#define RAIL_ADDRESSES_MAX 4

struct client_counters {
	CLIENT_COUNTERS(METRIC_COUNTER)
	struct tally rails[RAILS_MAX];
};

/* What the log last said of a rail. The first two are the kinds of link. */
enum route_state {
	ROUTE_RDMA = LINK_RDMA,
	ROUTE_TCP = LINK_TCP,
	ROUTE_DOWN,
	ROUTE_UNTRIED
};

/* One way to the server. Each queue has a rail of its own along it. */
struct route {
	char *name;
	union address remote[RAIL_ADDRESSES_MAX], local; /* a name may have several addresses */
	unsigned remote_count;
	struct redial redials[LINK_KINDS];

	/* Changed under the client's lock. */
	_Atomic enum route_state state;
	atomic_uint
		outages; /* lets all connections that one outage breaks share one line in the log */
	_Atomic uint64_t lost_at;
	bool trusted; /* known to lead to our server, so believed when it says that it restarted */
	bool fallback_explained;
};

struct client {
	struct options options;
	char *source; /* as the user gave it */
	char *path;   /* after HOST:/ */
	struct key_file *key_file;
	struct link_memory *memory;
	/* Capabilities without which a server is refused. Set them before making a queue. */
	uint32_t needs;
	/* What new links ask for, if not what the options suggest. Likewise. */
	unsigned window;
	/* How long the server keeps an unused file open, in nanoseconds; 0 without any needs. */
	_Atomic uint64_t hold_time;

	struct route routes[RAILS_MAX]; /* the first is HOST */
	unsigned route_count;

	pthread_mutex_t lock;
	struct wire_identity instance;
	atomic_bool instance_known;
	counter reconnects;
};

/* What a client has found out at its start, in a form that another process can take. */
struct client_seed {
	struct key key;
	struct route_seed {
		union address remote[RAIL_ADDRESSES_MAX], local;
		unsigned remote_count;
		enum route_state state;
	} routes[RAILS_MAX];
};

/* What each link asks for, unless the client has a window of its own. */
static inline unsigned client_window(const struct options *options)
{
	return LINK_WINDOW_MIN + 2 * options->depth;
}

static inline unsigned client_link_window(const struct client *client)
{
	return client->window ?: client_window(&client->options);
}

/* Whether @source is HOST:/PATH. */
int client_check_source(const char *source, struct failure *failure);

/* Takes over @options, also if it fails. Resolves names and reads the key, but does not connect. */
int client_create(struct client **client, const char *source, struct options *options,
		  struct failure *failure);
/* Likewise, but it asks nobody: @seed is of a client with the same source and rails. */
int client_resume(struct client **client, const char *source, struct options *options,
		  const struct client_seed *seed, struct failure *failure);
void client_sow(const struct client *client, struct client_seed *seed);
/* Its queues must be gone. */
void client_destroy(struct client *client);

/*
 * Has the key file read again, and returns at once. Connections then move to a new key, or stay
 * with the old one if the file is bad or the server refuses it. The log tells which.
 */
void client_reload_key(struct client *client);

/* Lets the server write to @base. Returns the region for requests whose buffers lie there. */
int client_register(struct client *client, void *base, size_t size, struct failure *failure);
void client_unregister(struct client *client, int region);

/* What that many queues and buffers of @size pin, with that many rails on RDMA. */
size_t client_pinned_size(unsigned devices, unsigned queue_count, unsigned window, size_t size);
/* Once connected: shrinks *@size to the buffers that may be pinned beside that many queues. */
int client_fit_memlock(const struct client *client, unsigned queue_count, size_t *size,
		       struct failure *failure);

/* Whether @error is to be expected while the network, the server or its drives are coming up. */
bool client_error_may_pass(int error);

/* The best that any rail has at present. */
enum route_state client_state(const struct client *client);
const char *route_state_name(enum route_state state);

/* For rails: a connection has been admitted. -EXDEV if it reached some other server. */
int client_connection_up(struct client *client, struct route *route, enum link_kind kind,
			 const struct wire_identity *instance, unsigned *outages);
/* Whether HOST has come to lead elsewhere since a connection on @route reached @instance. */
bool client_has_moved(struct client *client, const struct route *route,
		      const struct wire_identity *instance);
void client_connection_lost(struct client *client, struct route *route, enum link_kind kind,
			    unsigned outages, const char *cause);
void client_explain_fallback(struct client *client, struct route *route, const char *cause);
