/*
 * A reload builds a new catalog in the pool, since paths may block, has each worker take it, and
 * then closes what only the old one had, in the pool again. If building fails, nothing has changed.
 */
#include "server/reload.h"

#include "proto/base/pool.h"
#include "server/io/descriptor.h"
#include "server/session.h"
#include "server/stream.h"

#define RELOAD_LANE UINT64_MAX

static struct {
	struct server *server;
	bool running, wanted_again;
	struct work work;
	struct round round;
	struct catalog *catalog; /* NULL if it could not be built */
} reload;

static void finish(void)
{
	reload.running = false;
	if (reload.wanted_again)
		reload_start(reload.server);
}

static void close_removed(struct work *work)
{
	descriptors_forget_removed(reload.catalog);
}

static void removed_closed(struct task *task)
{
	log_line("reloaded; exports: %u", HASH_CNT(by_name, reload.catalog->exports));
	finish();
}

static void all_switched(struct task *task)
{
	catalog_release(reload.server->catalog);
	reload.server->catalog = reload.catalog;
	work_init(&reload.work, RELOAD_LANE, close_removed, &reload.server->loop, removed_closed);
	pool_submit(&reload.work);
}

static void switch_catalog(struct worker *worker, struct round *round)
{
	catalog_release(worker->catalog);
	worker->catalog = catalog_hold(reload.catalog);
	list_for_each_safe(session, &worker->sessions, struct session, entry) {
		if (session->state != SESSION_SERVING)
			continue;
		if (!catalog_readmit(worker->catalog, &session->access))
			session_close(session, "its key is revoked");
		else if (!streams_still_exported(session))
			session_close(session, "its stream is no longer exported to it");
	}
	/* Idle files that the ring holds would stay open. Those still wanted come back at once. */
	disk_expire(worker->disk, NEVER);
}

static void built(struct task *task)
{
	if (!reload.catalog) {
		finish();
		return;
	}
	reload.round.visit = switch_catalog;
	task_init(&reload.round.finished, all_switched);
	workers_go_round(reload.server, &reload.round);
}

static void build(struct work *work)
{
	const struct server *server = reload.server;
	struct settings settings;
	struct failure failure;
	const char *fixed;

	reload.catalog = NULL;
	if (settings_load(&settings, server->settings, &failure) ||
	    catalog_create(&reload.catalog, &settings, server->catalog, &failure))
		log_line("not reloaded, so nothing has changed: %s", failure.text);
	else if ((fixed = settings_need_restart(server->settings, &settings)))
		log_line("the change of %s takes a restart", fixed);
	settings_destroy(&settings);
}

void reload_start(struct server *server)
{
	reload.wanted_again = reload.running;
	if (reload.running)
		return;
	reload.running = true;
	reload.server = server;
	work_init(&reload.work, RELOAD_LANE, build, &server->loop, built);
	pool_submit(&reload.work);
}

bool reload_await(struct server *server)
{
	uint64_t deadline = clock_now() + STOP_PATIENCE;

	reload.wanted_again = false;
	while (reload.running && clock_now() < deadline)
		loop_turn(&server->loop, deadline);
	return !reload.running;
}
