/*
 * The whole of penstockd: what its threads share. Constant while workers run, but for the atomics.
 */
#pragma once

#include "proto/base/pool.h"
#include "proto/link/link.h"
#include "server/export/catalog.h"
#include "server/limit.h"
#include "server/relisten.h"
#include "server/seating.h"
#include "server/settings.h"

#define STOP_PATIENCE (2 * SECOND)
#define ALIASES_MAX (4 * SETTING_TEXTS_MAX)
#define LISTENERS_MAX (4 * LINK_KINDS * SETTING_TEXTS_MAX)

struct server_listener {
	struct listener listener;
	struct server *server;
	union address address;
	bool open, binding;
};

struct server {
	const struct settings *settings;
	struct wire_identity instance;
	uint64_t started_at;
	union address aliases[ALIASES_MAX];
	unsigned alias_count;
	struct limits limits;
	atomic_uint connections, admitted;

	struct link_memory *memory; /* all arenas, so that any worker can send from any */
	struct worker *workers[WORKERS_MAX];
	unsigned worker_count;

	/* The main thread's. It listens, takes signals and closes what has lain idle. */
	struct loop loop;
	struct catalog *catalog;
	struct server_listener listeners[LISTENERS_MAX];
	unsigned listener_count;
	struct relisten relisten;
	struct seating seating;
	struct timer housekeeping;
	struct work sweep;
	bool sweeping;
	struct task stream_ended;
	bool failed;
};

/*
 * Serves @catalog, whose reference it takes, from now on. Destroy the server whatever this returns.
 */
int server_start(struct server *server, const struct settings *settings, struct catalog *catalog,
		 struct failure *failure);
/* False if a hung drive keeps threads from ending, so that the process should just exit. */
bool server_destroy(struct server *server);
