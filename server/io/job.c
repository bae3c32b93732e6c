/*
 * The way of a request through a worker. A read goes
 *
 *	job_start -> job_schedule -> jobs_dispatch -> job_read -> session_reply
 *
 * and a request that names a path is a query first: on this thread if the kernel has all of it
 * cached, and else in the pool.
 */
#include "server/io/job.h"

#include <errno.h>

#include "server/export/space.h"
#include "server/export/warmer.h"
#include "server/io/read.h"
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

	if (!job->block)
		return;
	block_release(job->block);
	job->block = NULL;
	scheduler_release(&worker->scheduler, &job->ticket);
	jobs_wake(worker);
}

void job_end(struct job *job)
{
	struct session *session = job->session;

	job_return_slot(job);
	meter_ended(job);
	disk_release(session->worker->disk, job->read.descriptor);
	disk_release(session->worker->disk, job->query.descriptor);
	if (job->measures_space)
		space_end(job->query.export->space,
			  job->reply.body == WIRE_BODY_SPACE ? &job->reply.space : NULL);
	catalog_release(job->query.catalog);
	list_remove(&job->session_link);
	free(job);
	session_job_ended(session);
}

void job_abandon(struct job *job)
{
	if (job->state == JOB_ON_DISK || job->state == JOB_QUERYING ||
	    (job->state == JOB_IN_POOL && !pool_cancel(&job->work)))
		return;
	if (job->state == JOB_SCHEDULED)
		scheduler_withdraw(&job->ticket);
	if (job->state == JOB_PAUSED)
		task_cancel(&job->pause.task);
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
	if (job->session->state == SESSION_SERVING)
		job_schedule(job);
	else
		job_end(job);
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
	disk_release(session->worker->disk, descriptor);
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
	job->query.buffer = job->block ? job->block->bytes : NULL;
	work_init(&job->work, job->ticket.lane, run_work, &job->session->worker->loop,
		  work_finished);
	pool_submit(&job->work);
}

static void cache_tried(struct task *task)
{
	struct job *job = container_of(task, struct job, work.finished);

	if (job->answered_from_cache)
		query_done(job);
	else
		send_to_pool(job);
}

/* With all names cached, it may still wait: for a block of extended attributes, or for a lock. */
static void try_cache(struct task *task)
{
	struct job *job = container_of(task, struct job, work.finished);
	struct stand_in *stand_in = &job->session->worker->stand_in;

	task_init(task, cache_tried);
	if (!stand_in->on_duty) {
		stand_in_enter(stand_in);
		job->answered_from_cache = query_run(&job->query, true);
		stand_in_leave(stand_in, task);
	}
	cache_tried(task);
}

static void send_to_cache(struct job *job)
{
	job->state = JOB_QUERYING;
	task_init(&job->work.finished, try_cache);
	loop_defer(&job->session->worker->loop, &job->work.finished);
}

/* Whatever it waits for may be another worker's, so it looks again, ever less often. */
static void find_space(struct task *task)
{
	struct job *job = container_of(task, struct job, pause.task);
	struct loop *loop = &job->session->worker->loop;
	const struct export *export = job->query.export;
	uint64_t asked_at = job->meter.arrived_at, now = clock_now();

	job->state = JOB_RUNNING;
	job->measures_space = export && space_begin(export->space, now);
	if (job->measures_space) {
		send_to_pool(job);
	} else if (export ? space_is_overdue(export->space, asked_at, now, &job->reply.space)
			  : spaces_sum(job->query.catalog, &job->query.access, asked_at, now,
				       &job->reply.space)) {
		job->reply.body = WIRE_BODY_SPACE;
		job_answer(job, 0);
	} else {
		job->state = JOB_PAUSED;
		task_init(task, find_space);
		loop_set_timer(loop, &job->pause, now + MAX((now - asked_at) / 4, MILLISECOND));
	}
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
	else if (operation == WIRE_LOOKUP || operation == WIRE_OPEN)
		send_to_cache(job);
	else if (operation == WIRE_STATFS)
		find_space(&job->pause.task);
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
	job->block = block_take(&worker->blocks);
	job->data = job->block->bytes;
	job->region = job->block->region;
	meter_dispatched(job);

	if (job->read.descriptor) {
		bool copies = job->read.descriptor->method == READ_INLINE;

		job_read(job);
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

	while (blocks_make_room(&worker->blocks) &&
	       (ticket = scheduler_next(&worker->scheduler, worker->loop.now))) {
		copied += run_in_slot(worker, container_of(ticket, struct job, ticket));
		if (copied >= INLINE_BYTES_PER_TURN) {
			loop_set_timer(&worker->loop, &worker->dispatch, 0);
			break;
		}
	}
}
