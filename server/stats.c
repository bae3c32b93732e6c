/*
 * Sums what all workers have counted. That is done in the pool, since a thousand rows would hold
 * reads up. An export's own key gets the figures of what it opens, and nothing else.
 */
#include "server/stats.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>

#include "proto/base/cpus.h"
#include "proto/stats/figures.h"
#include "server/key_users.h"
#include "server/privileges.h"

static void add_exports(struct figures *figures, const struct server *server,
			const struct query *query)
{
	catalog_for_each(export, query->catalog) {
		uint64_t key = export->stream ? (uintptr_t) export->stream : export->id;
		struct tally_copy copy;
		struct sums sums = {};

		if (!export_opens_to(export, &query->access))
			continue;
		for (unsigned i = 0; i < server->worker_count; i++) {
			struct tally_table table = TALLY_TABLE(server->workers[i]->meter.exports);

			if (tally_copy(tally_find(table, key), &copy) && copy.key == key)
				sums_add(&sums, &copy.sums);
		}
		figures_add_row(figures, GROUP_EXPORTS, export->name, false, 0, &sums);
		if (!query->access.everything)
			sums_add(&figures->served, &sums);
	}
}

static void add_addresses(struct figures *figures, enum group_index group, struct tally_table table)
{
	for (unsigned i = 0; i < table.size; i++) {
		struct tally_copy copy;
		struct row *row;

		if (!tally_copy(table.places[i], &copy))
			continue;
		row = figures_add_row(figures, group, copy.name, false, 0, &copy.sums);
		if (row && group == GROUP_CLIENTS && copy.used_at > row->used_at) {
			row->used_at = copy.used_at;
			snprintf(row->transport, sizeof(row->transport), "%s",
				 copy.tag == LINK_RDMA ? "rdma" : "tcp");
		}
	}
}

static void add_worker(struct figures *figures, struct worker *worker)
{
	struct meter *meter = &worker->meter;

#define ADD(name, ...) figures_add(figures, METRIC_##name, counter_get(&worker->counters.name));
	WORKER_COUNTERS(ADD)
#undef ADD
	figures_add(figures, METRIC_workers, 1);
	figures_add(figures, METRIC_memory, worker->arena.size);
	figures_add(figures, METRIC_in_flight, counter_get(&meter->in_flight));
	figures_add(figures, METRIC_buffers_in_use, counter_get(&meter->buffers_in_use));
	sums_add_tally(&figures->served, &meter->served);
	add_addresses(figures, GROUP_RAILS, TALLY_TABLE(meter->rails));
	add_addresses(figures, GROUP_CLIENTS, TALLY_TABLE(meter->clients));
}

static void add_whole_server(struct figures *figures, const struct server *server)
{
	for (unsigned i = 0; i < server->worker_count; i++)
		add_worker(figures, server->workers[i]);
	figures->values[METRIC_buffers_in_use]--; /* the one for this report */
	figures_add(figures, METRIC_connections, server->connections);
	figures_add(figures, METRIC_open_files, descriptors_count());
	figures_add(figures, METRIC_held_files_closed, descriptors_let_go());
	figures_add(figures, METRIC_may_lease, privileges_include(CAP_LEASE));
	figures_add(figures, METRIC_may_read_trusted, privileges_include(CAP_SYS_ADMIN));
	figures_add(figures, METRIC_cpu, cpus_time_used());
}

static void write_report(struct work *work)
{
	struct job *job = container_of(work, struct job, work);
	const struct server *server = job->session->worker->server;
	struct figures figures = { .version = PENSTOCK_VERSION };
	char *text;

	figures_add(&figures, METRIC_uptime, clock_now() - server->started_at);
	add_exports(&figures, server, &job->query);
	if (job->query.access.everything) {
		add_whole_server(&figures, server);
		key_users_report(&figures, job->query.catalog, &job->query.access.key,
				 job->session->meter.client.text);
	}
	text = figures_encode(&figures, job->request.length);
	if (text) {
		job->reply.length = strlen(text);
		memcpy(job->data, text, job->reply.length);
	}
	free(text);
	figures_destroy(&figures);
}

static void report_written(struct task *task)
{
	struct job *job = container_of(task, struct job, work.finished);

	job->state = JOB_RUNNING;
	job_answer(job, job->reply.length ? 0 : -EINVAL);
}

void stats_answer(struct job *job)
{
	struct worker *worker = job->session->worker;

	job->state = JOB_IN_POOL;
	job->query.catalog = catalog_hold(worker->catalog);
	job->query.access = job->session->access;
	work_init(&job->work, 0, write_report, &worker->loop, report_written);
	pool_submit(&job->work);
}
