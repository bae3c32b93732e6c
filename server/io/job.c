/*
 * The way of a request through a worker. A read goes
 *
 *	job_start -> job_schedule -> jobs_dispatch -> disk_read -> read_done -> session_reply
 *
 * and a request that names a path is a query first: on this thread if the kernel has all of it
 * cached, and else in the pool.
 */
#include "server/io/job.h"

#include <errno.h>

#include "server/export/warmer.h"
#include "server/stats.h"
#include "server/stream.h"

/*
 * Copying from a file system in memory takes the worker's own time. After this much the replies go
 * out, so that the client works on them while we copy the next.
 */
#define INLINE_BYTES_PER_TURN (64 * KIB)

/* An export's reads, lookups and listings each have a share of their own. */
enum lane {
	LANE_READS,
	LANE_LOOKUPS,
	LANE_LISTINGS
};

void jobs_wake(struct worker *worker)
{
	if (!list_empty(&worker->scheduler.accounts))
		loop_defer(&worker->loop, &worker->dispatch.task);
}

void job_return_slot(struct job *job)
{
	struct worker *worker = job->session->worker;

	if (!job->slot)
		return;
	worker->free_slots[worker->free_count++] = job->read.slot;
	job->slot = NULL;
	scheduler_release(&worker->scheduler, &job->ticket);
	jobs_wake(worker);
}

void job_end(struct job *job)
{
	struct session *session = job->session;

	job_return_slot(job);
	meter_ended(job);
	descriptor_release(job->read.descriptor);
	descriptor_release(job->query.descriptor);
	catalog_release(job->query.catalog);
	list_remove(&job->session_link);
	free(job);
	session_job_ended(session);
}

void job_abandon(struct job *job)
{
	if (job->state == JOB_ON_DISK || (job->state == JOB_IN_POOL && !pool_cancel(&job->work)))
		return;
	if (job->state == JOB_SCHEDULED)
		scheduler_withdraw(&job->ticket);
	list_remove(&job->entry);
	job_end(job);
}

void job_answer(struct job *job, int error)
{
	job->reply.error = error;
	if (error)
		job->reply.length = 0;
	meter_answered(job);
	session_reply(job->session, job);
}

void job_schedule(struct job *job)
{
	struct worker *worker = job->session->worker;

	job->ticket.account = &job->session->account;
	job->ticket.size = job->request.length;
	job->ticket.ahead = job->request.flags & WIRE_AHEAD;
	if (scheduler_submit(&worker->scheduler, &job->ticket, worker->loop.now)) {
		job_answer(job, -ENOMEM);
		return;
	}
	job->state = JOB_SCHEDULED;
	jobs_wake(worker);
}

void job_redo(struct job *job)
{
	job_return_slot(job);
	job_schedule(job);
}

static void report_read_error(struct job *job)
{
	const struct session *session = job->session;
	struct descriptor *descriptor = job->read.descriptor;
	const struct export *export =
		catalog_find_id(session->worker->catalog, &session->access, descriptor->export_id);

	counter_add(&session->worker->counters.read_errors, 1);
	log_unless_repeated("%s: cannot read: %s", export ? export->name : "a removed export",
			    strerror(-job->read.error));
	/* If the drive comes back, it does so as a new device. */
	if (descriptor->device_size)
		descriptor_forget(descriptor);
}

static void find_version(struct work *work)
{
	struct job *job = container_of(work, struct job, work);

	job->reply.version = describe_version(job->read.descriptor->fd);
}

static void version_found(struct task *task)
{
	struct job *job = container_of(task, struct job, work.finished);

	job->state = JOB_RUNNING;
	job_answer(job, 0);
}

/* A write stamps the file before it changes a byte, so a version that still holds covers the data.
 */
static void answer_with_version(struct job *job)
{
	if (job->read.descriptor->local) {
		find_version(&job->work);
		job_answer(job, 0);
		return;
	}
	job->state = JOB_IN_POOL;
	work_init(&job->work, job->ticket.lane, find_version, &job->session->worker->loop,
		  version_found);
	pool_submit(&job->work);
}

static void read_done(struct disk_read *read)
{
	struct job *job = container_of(read, struct job, read);
	struct worker_counters *counters = &job->session->worker->counters;

	counter_add(&counters->reads, 1);
	counter_add(&counters->read_bytes, read->length);
	if (read->error)
		report_read_error(job);
	job->data = job->slot + read->offset % SLOT_SIZE;
	job->reply.length = job->request.flags & WIRE_UNSENT ? 0 : read->length;
	if (!read->error && read->descriptor->in_tree &&
	    (job->session->capabilities & WIRE_CAN_VOUCH))
		answer_with_version(job);
	else
		job_answer(job, read->error ? -EIO : 0);
}

static void schedule_read(struct job *job, struct descriptor *descriptor)
{
	job->read.descriptor = descriptor;
	job->ticket.lane = descriptor->export_id + LANE_READS;
	if (job->request.length)
		job_schedule(job);
	else
		job_answer(job, 0);
}

static void start_read(struct job *job)
{
	struct session *session = job->session;
	struct descriptor *descriptor = disk_find(session->worker->disk, &job->request.identity);

	if (descriptor &&
	    catalog_find_id(session->worker->catalog, &session->access, descriptor->export_id)) {
		schedule_read(job, descriptor);
		return;
	}
	descriptor_release(descriptor);
	job_answer(job, -ENOTOPEN);
}

static void query_done(struct job *job)
{
	struct descriptor *opened = job->query.descriptor;

	job->state = JOB_RUNNING;
	if (job->query.was_cold)
		warmer_missed(job->query.catalog, job->query.export, job->query.path);
	if (job->request.operation == WIRE_OPEN && opened &&
	    job->session->state == SESSION_SERVING) {
		uint64_t size = job->reply.attributes.size;

		if (job->request.flags & WIRE_WHOLE)
			job->request.length = size <= job->request.length ? size : 0;
		job->query.descriptor = NULL;
		schedule_read(job, opened);
		return;
	}
	job->data = job->slot;
	session_reply(job->session, job);
}

static void run_work(struct work *work)
{
	query_run(&container_of(work, struct job, work)->query, false);
}

static void work_finished(struct task *task)
{
	query_done(container_of(task, struct job, work.finished));
}

static void send_to_pool(struct job *job)
{
	job->state = JOB_IN_POOL;
	job->query.buffer = job->slot;
	work_init(&job->work, job->ticket.lane, run_work, &job->session->worker->loop,
		  work_finished);
	pool_submit(&job->work);
}

/* The first name of a path is the export's. */
static int prepare_query(struct job *job)
{
	struct session *session = job->session;
	char *rest = strchrnul(job->path, '/');

	job->query = (struct query){
		.request = &job->request,
		.reply = &job->reply,
		.catalog = catalog_hold(session->worker->catalog),
		.access = session->access,
		.capabilities = session->capabilities,
		.path = rest + (*rest == '/'),
	};
	if (!*job->path)
		return 0;
	job->query.export =
		catalog_find(job->query.catalog, &session->access, job->path, rest - job->path);
	if (job->query.export &&
	    (!job->query.export->stream || (job->request.flags & WIRE_STREAMS)))
		return 0;
	return (job->request.flags & WIRE_SAME_FILE) ||
			       ((job->request.flags & WIRE_SAME_PARENT) && *rest)
		       ? -ESTALE
		       : -ENOENT;
}

static void start_query(struct job *job)
{
	unsigned operation = job->request.operation;
	int error = prepare_query(job);
	const struct export *export = job->query.export;

	job->ticket.lane =
		(export ? export->id : 0) + (operation == WIRE_LIST ? LANE_LISTINGS : LANE_LOOKUPS);
	if (error)
		job_answer(job, error);
	else if (export && export->stream)
		stream_query(job);
	else if (operation == WIRE_LIST || operation == WIRE_READLINK || operation == WIRE_XATTRS)
		job_schedule(job);
	else if ((operation == WIRE_LOOKUP || operation == WIRE_OPEN) &&
		 query_run(&job->query, true))
		query_done(job);
	else
		send_to_pool(job);
}

int job_start(struct session *session, const struct wire_request *request, unsigned window_cost)
{
	struct job *job = calloc(1, sizeof(*job) + request->path_length + 1);

	if (!job)
		return -ENOMEM;
	job->session = session;
	job->window_cost = window_cost;
	job->request = *request;
	job->request.path = memcpy(job->path, request->path, request->path_length);
	job->request.identities = NULL; /* they last only as long as this call */
	job->reply.tag = request->tag;
	job->meter.arrived_at = session->worker->loop.now;
	list_init(&job->entry);
	list_append(&session->jobs, &job->session_link);
	counter_add(&session->worker->counters.requests, request->operation != WIRE_PING);

	switch (request->operation) {
	case WIRE_PING:
		job_answer(job, 0);
		break;
	case WIRE_READ:
		if (!stream_request(job))
			start_read(job);
		break;
	case WIRE_FINISH:
		if (!stream_request(job))
			job_answer(job, -EINVAL);
		break;
	case WIRE_RENEW:
		job->reply.position =
			descriptors_renew(request->identities, request->identity_count,
					  session->worker->catalog, &session->access);
		job_answer(job, 0);
		break;
	case WIRE_STATS:
		job_schedule(job);
		break;
	case WIRE_ZEROS:
		zeros_answer(job);
		break;
	default:
		start_query(job);
	}
	return 0;
}

/* The job has its slot. Returns how many bytes this thread had to copy for it. */
static size_t run_in_slot(struct worker *worker, struct job *job)
{
	size_t length = job->request.length;

	job->state = JOB_RUNNING;
	job->read.slot = worker->free_slots[--worker->free_count];
	job->data = job->slot = worker->arena.base + job->read.slot * SLOT_SIZE;
	meter_dispatched(job);

	if (job->read.descriptor) {
		bool copies = job->read.descriptor->method == READ_INLINE;

		job->state = JOB_ON_DISK;
		job->read.offset = job->request.offset;
		job->read.length = length;
		job->read.done = read_done;
		disk_read(worker->disk, &job->read);
		return copies ? length : 0;
	}
	if (job->stream) {
		stream_fill(job);
		return length;
	}
	if (job->request.operation == WIRE_STATS)
		stats_answer(job);
	else
		send_to_pool(job);
	return 0;
}

void jobs_dispatch(struct task *task)
{
	struct worker *worker = container_of(task, struct worker, dispatch.task);
	struct ticket *ticket;
	size_t copied = 0;

	while ((ticket = scheduler_next(&worker->scheduler, worker->loop.now))) {
		copied += run_in_slot(worker, container_of(ticket, struct job, ticket));
		if (copied >= INLINE_BYTES_PER_TURN) {
			loop_set_timer(&worker->loop, &worker->dispatch, 0);
			break;
		}
	}
}
