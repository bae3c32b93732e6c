/* Takes a call through the watchdog, a slot if it needs one, and its worker's queue. */
#include "client/fs/call.h"

#include <errno.h>
#include <stdlib.h>

static void woken(struct task *task)
{
	struct call *call = container_of(task, struct call, wake.task);

	call->worker->sleepers -= call->wake.due != 0;
	call->wake.due = 0;
	call_resume(call);
}

void *call_create(struct fs_worker *worker, const struct caller *caller, size_t size,
		  struct node *node, const char *name)
{
	struct fs *fs = worker->fs;
	size_t length = node_path(&fs->tables, node, name, NULL);
	bool too_long = length > WIRE_PATH_MAX || (name && strlen(name) > WIRE_NAME_MAX);
	struct call *call = too_long ? NULL : malloc(size + length + 1);

	if (!call && caller->unique)
		reply_error(fs->channel, caller, too_long ? -ENAMETOOLONG : -ENOMEM);
	if (!call)
		return NULL;
	memset(call, 0, size);
	call->fs = fs;
	call->worker = worker;
	call->waiter.caller = *caller;
	call->node = node;
	call->path = (char *)call + size;
	task_init(&call->wake.task, woken);
	node_path(&fs->tables, node, name, call->path);
	node_hold(&fs->tables, node);
	return call;
}

/* Only the root follows its path. A file that no cached name leads to need not have one any more.
 */
struct request request_about(const struct node *node, enum wire_operation operation,
			     const char *path)
{
	return (struct request){
		.operation = operation,
		.flags = !node->parent ? 0 : WIRE_SAME_FILE | (node->name_cached ? 0 : WIRE_HELD),
		.identity = node->identity,
		.path = path,
	};
}

static void release_slot(struct call *call, struct fs_worker *worker)
{
	if (!call->claim.slot)
		return;
	borrower_return(&worker->fetcher.borrower, call->claim.slot);
	slot_release(&worker->fs->cache.slots, call->claim.slot);
	call->claim.slot = NULL;
	borrower_attend(&worker->fetcher.borrower);
}

void call_destroy(struct call *call, struct fs_worker *worker)
{
	if (!call)
		return;
	release_slot(call, worker);
	if (call->outage.overdue) {
		lock_take(&worker->fs->tables.lock);
		list_remove(&call->outage.entry);
		worker->fs->overdue_count--;
		lock_drop(&worker->fs->tables.lock);
	}
	node_release(&worker->fs->tables, call->node, 1);
	free(call);
}

void call_reply(struct call *call, const void *data, size_t size)
{
	reply_data(call->fs->channel, &call->waiter.caller, data, size);
	call_destroy(call, call->worker);
}

void call_fail(struct call *call, int error)
{
	if (error == -ESTALE) {
		size_t place = call->waiter.caller.thread % ARRAY_SIZE(call->fs->estate->stale_for);

		lock_take(&call->fs->tables.lock);
		call->fs->estate->stale_for[place] = call->fs->estate->stale_at = clock_now();
		lock_drop(&call->fs->tables.lock);
	}
	reply_error(call->fs->channel, &call->waiter.caller, error);
	call_destroy(call, call->worker);
}

void call_suspend(struct call *call, call_step *next)
{
	call->next = next;
	if (call->waiter.caller.unique)
		waiter_begin(&call->fs->watchdog, call->worker->waiting, &call->waiter);
}

void call_resume(struct call *call)
{
	if (!call->waiter.caller.unique || waiter_end(&call->waiter))
		call->next(call);
	else
		call_destroy(call, call->worker);
}

void call_wake(struct call *call)
{
	loop_post(&call->worker->loop, &call->wake.task);
}

void call_sleep(struct call *call, uint64_t until, call_step *next)
{
	call_suspend(call, next);
	call->worker->sleepers++;
	loop_set_timer(&call->worker->loop, &call->wake, until);
}

static void answered(struct request *request)
{
	call_resume(container_of(request, struct call, request));
}

static void submit(struct call *call)
{
	struct request *request = &call->request;

	request->buffer = call->claim.slot ? call->claim.slot->data : NULL;
	request->length = call->claim.slot ? request->length : 0;
	request->region = call->fs->cache.slots.region;
	request->abandoned = &call->waiter.abandoned;
	request->done = answered;
	queue_submit(call->worker->fetcher.queue, request);
}

static void granted(struct claim *claim, struct borrower *borrower)
{
	struct call *call = container_of(claim, struct call, claim);

	call->worker = container_of(borrower, struct fs_worker, fetcher.borrower);
	if (claim->slot)
		submit(call);
	else
		call_resume(call);
}

/* False if it wants a slot and has none. */
static bool prepare(struct call *call, call_step *next)
{
	struct fs_worker *worker = call->worker;
	/* Apart from the export's reads, which a slow directory must not hold up. */
	uint64_t lane = call->request.length ? queue_lane(call->path) + 1 : 0;

	release_slot(call, worker);
	call_suspend(call, next);
	if (!call->request.length)
		return true;
	call->claim = (struct claim){
		.use = SLOT_CALL,
		.lane = lane,
		.abandoned = &call->waiter.abandoned,
		.granted = granted,
	};
	return claim_try(&worker->fetcher.borrower, &call->claim);
}

void call_send(struct call *call, call_step *next)
{
	if (prepare(call, next))
		submit(call);
	else
		claim_wait(&call->worker->fetcher.borrower, &call->claim);
}

void call_send_now(struct call *call, call_step *next)
{
	prepare(call, next);
	submit(call);
}
