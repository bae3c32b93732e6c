/*
 * A read waits for the drive from its arrival until its data is there, and for the network from
 * then until the data has left. If it queued for a slot while its link was backed up, that wait is
 * the network's too.
 */
#include "server/meter.h"

#include <errno.h>

#include "proto/base/hash.h"
#include "server/io/job.h"

void meter_destroy(struct meter *meter)
{
	tally_table_destroy(TALLY_TABLE(meter->exports));
	tally_table_destroy(TALLY_TABLE(meter->rails));
	tally_table_destroy(TALLY_TABLE(meter->clients));
}

void meter_session_opened(struct session *session)
{
	struct session_meter *own = &session->meter;

	own->client = address_show_host(&session->connection->remote);
	own->rail = address_show_host(&session->connection->local);
	own->client_key = hash64(1, own->client.text, strlen(own->client.text));
	own->rail_key = hash64(1, own->rail.text, strlen(own->rail.text));
	own->kind = session->connection->kind;
}

static void note_buffers(struct worker *worker)
{
	counter_set(&worker->meter.buffers_in_use, worker->scheduler.slots.held);
}

void meter_dispatched(struct job *job)
{
	const struct session *session = job->session;
	struct worker *worker = session->worker;

	note_buffers(worker);
	job->meter.answered_at = 0; /* it may be a second try */
	job->meter.at_drive = job->read.descriptor;
	counter_add(&worker->meter.in_flight, job->meter.at_drive);
	if (session->meter.backed_up_at >= job->meter.arrived_at)
		job->meter.network_wait = worker->loop.now - job->meter.arrived_at;
}

void meter_answered(struct job *job)
{
	struct worker *worker = job->session->worker;
	struct job_meter *own = &job->meter;
	uint64_t began_at = own->arrived_at + own->network_wait;

	if (!own->at_drive && !(job->stream && job->reply.length))
		return;
	own->answered_at = clock_after(began_at, worker->loop.now);
	if (own->at_drive) {
		counter_add(&worker->meter.in_flight, -1);
		job->reply.position = own->answered_at - began_at;
	}
	own->at_drive = false;
}

static struct tally_row *row_of(struct tally_table table, uint64_t key, uint64_t tag,
				const char *name, uint64_t now)
{
	struct tally_row *row =
		tally_find(table, key) ?: tally_claim(table, key, tag, name, strlen(name), now);

	if (row) {
		counter_set(&row->used_at, now);
		counter_set(&row->tag, tag);
	}
	return row;
}

static void count_read(const struct job *job, struct meter *meter, uint64_t now)
{
	const struct session_meter *peer = &job->session->meter;
	const struct job_meter *own = &job->meter;
	uint64_t export = job->stream ? (uintptr_t)job->stream : job->read.descriptor->export_id;
	uint64_t at_drive = own->answered_at - own->arrived_at - own->network_wait;
	struct outcome outcome = {
		.bytes = job->reply.length,
		.latency = MAX(now, own->answered_at) - own->arrived_at,
		.failed = job->reply.error,
	};
	struct tally_row *rows[] = {
		row_of(TALLY_TABLE(meter->exports), export, 0, "", now),
		row_of(TALLY_TABLE(meter->rails), peer->rail_key, 0, peer->rail.text, now),
		row_of(TALLY_TABLE(meter->clients), peer->client_key, peer->kind, peer->client.text,
		       now),
	};

	tally_read(&meter->served, &outcome);
	tally_wait(&meter->served, outcome.latency, at_drive);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		if (rows[i]) {
			tally_read(&rows[i]->tally, &outcome);
			tally_wait(&rows[i]->tally, outcome.latency, at_drive);
		}
	}
}

/* An export that is away fails its lookups and opens, so it never gets as far as a read. */
static void count_failed_query(const struct export *export, struct meter *meter, uint64_t now)
{
	struct tally_row *row = row_of(TALLY_TABLE(meter->exports), export->id, 0, "", now);

	counter_add(&meter->served.errors, 1);
	if (row)
		counter_add(&row->tally.errors, 1);
}

void meter_ended(struct job *job)
{
	struct session *session = job->session;
	struct worker *worker = session->worker;

	note_buffers(worker);
	if (session->account.congested)
		session->meter.backed_up_at = worker->loop.now;
	if (job->meter.answered_at)
		count_read(job, &worker->meter, worker->loop.now);
	else if (job->reply.error == -EIO && job->query.export)
		count_failed_query(job->query.export, &worker->meter, worker->loop.now);
}
