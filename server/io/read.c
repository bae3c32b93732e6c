/*
 * A shared block is named by a version that was settled before the block was read, and each job
 * checks that this version still holds after it has the bytes. A write stamps the file before it
 * changes a byte, so a job that passes has what the file holds now. Any other reads for itself.
 */
#include "server/io/read.h"

#include <errno.h>

#define OFFERS_EARNED 4

static void report_error(struct job *job)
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

static void take_bytes(struct job *job, uint32_t length)
{
	struct worker_counters *counters = &job->session->worker->counters;

	counter_add(&counters->reads, 1);
	counter_add(&counters->read_bytes, length);
	job->data = job->block->bytes + job->request.offset % SLOT_SIZE;
	job->region = job->block->region;
	job->reply.length = job->request.flags & WIRE_UNSENT ? 0 : length;
}

static bool wants_version(const struct job *job)
{
	return job->read.descriptor->in_tree && (job->session->capabilities & WIRE_CAN_VOUCH);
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

static void read_again_alone(struct job *job)
{
	meter_answered(job);
	job->alone = true;
	job_redo(job);
}

/*
 * The slot leaves the job for a holder that counts as hung from the start. So the client does not
 * answer for the slot of the second try, which may hang too, and its other reads go on at once.
 */
static void strand(struct job *job)
{
	struct worker *worker = job->session->worker;

	list_append(&worker->stranded, &job->block->entry);
	job->block = NULL;
	scheduler_release(&worker->scheduler, &job->ticket);
	shares_take(&worker->scheduler.slots, (uintptr_t)worker, 1, 0);
	read_again_alone(job);
}

void jobs_recover_slots(struct worker *worker)
{
	struct block *block;

	while ((block = list_pop(&worker->stranded, struct block, entry))) {
		block_release(block);
		shares_give_back(&worker->scheduler.slots, (uintptr_t)worker, 1, 0);
	}
}

static void own_read_done(struct disk_read *read)
{
	struct job *job = container_of(read, struct job, read);

	if (read->error == -ESTRANDED) {
		strand(job);
		return;
	}
	take_bytes(job, read->length);
	if (read->error)
		report_error(job);
	if (!read->error && wants_version(job))
		answer_with_version(job);
	else
		job_answer(job, read->error ? -EIO : 0);
}

static void answer_from_block(struct job *job, bool fetched_by_another)
{
	struct descriptor *descriptor = job->read.descriptor;
	const struct block *block = job->block;
	uint32_t start = job->request.offset % SLOT_SIZE;
	uint64_t version = block->key.version;

	/* A bad sector may lie outside the job's own range. */
	if (block->length < 0) {
		read_again_alone(job);
		return;
	}
	if (describe_version(descriptor->fd) != version) {
		atomic_compare_exchange_strong(&descriptor->settled_version, &version, 0);
		read_again_alone(job);
		return;
	}
	take_bytes(job, MIN(job->request.length, MAX((uint32_t)block->length, start) - start));
	if (fetched_by_another)
		counter_add(&job->session->worker->counters.shared_bytes, job->reply.length);
	job->reply.version = wants_version(job) ? version : 0;
	job_answer(job, 0);
}

static void shared_read_done(struct disk_read *read)
{
	struct job *job = container_of(read, struct job, read);

	block_filled(job->block, read->error ?: (int)read->length);
	if (read->error == -ESTRANDED)
		strand(job);
	else
		answer_from_block(job, false);
}

static void awaited_block_filled(struct task *task)
{
	answer_from_block(container_of(task, struct job, waiter.filled), true);
}

/*
 * Blocks that are kept take turns in all slots, which costs a lone stream the processor's cache.
 * So a file's blocks are offered only on credit, which it earns with each block that recurs.
 * That also keeps a scan from pushing out the blocks of others.
 */
static enum block_role share(struct job *job)
{
	struct descriptor *descriptor = job->read.descriptor;
	const struct wire_request *request = &job->request;
	struct block_key key = { descriptor->serial, descriptor->settled_version,
				 request->offset / SLOT_SIZE };
	bool whole = request->offset % SLOT_SIZE == 0 &&
		     (request->length == SLOT_SIZE ||
		      request->offset + request->length >= descriptor->settled_size);
	enum block_role role = BLOCK_ALONE;

	/* Who measures a drive wants it read. */
	if (!key.version || job->alone || (request->flags & WIRE_UNSENT))
		return role;
	job->waiter.loop = &job->session->worker->loop;
	task_init(&job->waiter.filled, awaited_block_filled);
	if (descriptor->has_shared)
		role = block_share(&job->block, &key, whole && descriptor->offers_left > 0,
				   &job->waiter);
	if (role == BLOCK_ALONE && !(whole && block_recurs(&key)))
		return role;
	if (role == BLOCK_TO_FILL) {
		descriptor->offers_left--;
		return role;
	}
	descriptor->offers_left =
		MIN(descriptor->offers_left + OFFERS_EARNED, (int)blocks_capacity());
	descriptor->has_shared = true;
	return role == BLOCK_ALONE ? block_share(&job->block, &key, true, &job->waiter) : role;
}

static void read_drive(struct job *job, uint32_t length, void (*done)(struct disk_read *read))
{
	job->read.slot = job->block->slot;
	job->read.offset = job->request.offset;
	job->read.length = length;
	job->read.done = done;
	disk_read(job->session->worker->disk, &job->read);
}

void job_read(struct job *job)
{
	job->state = JOB_ON_DISK;
	switch (share(job)) {
	case BLOCK_ALONE:
		read_drive(job, job->request.length, own_read_done);
		break;
	case BLOCK_TO_FILL:
		read_drive(job, SLOT_SIZE, shared_read_done);
		break;
	case BLOCK_READY:
		answer_from_block(job, true);
		break;
	case BLOCK_AWAITED:
		break;
	}
}
