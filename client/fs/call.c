/* Takes a call through the watchdog, a slot if it needs one, and the worker's queue. */
#include "client/fs/call.h"

#include <errno.h>

void call_release(struct call *call)
{
	struct worker *worker = this_worker;
	struct slots *slots = &worker->mount->slots;

	if (--call->references)
		return;
	if (call->slot) {
		slots_lock(slots);
		slot_returned(slots, call->slot, worker->loop.now);
		slot_release(slots, call->slot);
		slots_unlock_and_grant(slots, worker);
	}
	free(call);
}

static void done(struct request *request)
{
	struct call *call = container_of(request, struct call, request);
	fuse_req_t fuse_request = pending_end(&this_worker->mount->watchdog, &call->pending);

	if (fuse_request)
		call->answer(call, fuse_request);
	call_release(call);
}

static void submit(struct call *call, struct slot *slot, struct worker *worker)
{
	call->slot = slot;
	call->sent_at = worker->loop.now;
	call->request.buffer = slot ? slot->data : NULL;
	call->request.region = worker->mount->slots.region;
	if (!slot)
		call->request.length = 0;
	queue_submit(worker->queue, &call->request);
}

static void granted(struct claim *claim, struct slot *slot, struct worker *worker)
{
	struct call *call = container_of(claim, struct call, claim);

	if (slot)
		submit(call, slot, worker);
	else
		done(&call->request);
}

struct call *call_create(fuse_req_t request, enum wire_operation operation, struct inode *inode,
			 const char *name,
			 void (*answer)(struct call *call, fuse_req_t fuse_request))
{
	size_t length = inode_path(inode, name, NULL);
	struct call *call;

	if (length > WIRE_PATH_MAX || (name && strlen(name) > WIRE_NAME_MAX)) {
		fuse_reply_err(request, ENAMETOOLONG);
		return NULL;
	}
	call = calloc(1, sizeof(*call) + length + 1);
	if (!call) {
		fuse_reply_err(request, ENOMEM);
		return NULL;
	}
	inode_path(inode, name, call->path);
	call->inode = inode;
	call->answer = answer;
	call->references = 1;
	call->request = (struct request){
		.operation = operation,
		.flags = !inode->parent ? 0
			 : name         ? WIRE_SAME_PARENT
					: WIRE_SAME_FILE,
		.identity = inode->identity,
		.path = call->path,
		.abandoned = &call->pending.abandoned,
		.done = done,
	};
	return call;
}

static void start(struct call *call, fuse_req_t request, bool may_wait)
{
	struct worker *worker = this_worker;
	struct slots *slots = &worker->mount->slots;
	struct slot *slot = NULL;

	pending_begin(&worker->mount->watchdog, &call->pending, request, worker->loop.now);
	if (call->request.length) {
		/* A lane apart from the export's reads, which a slow directory must not hold up. */
		call->claim = (struct claim){ .use = SLOT_CALL,
					      .lane = queue_lane(call->path) + 1,
					      .abandoned = &call->pending.abandoned,
					      .granted = granted };
		slots_lock(slots);
		slot = slots_take(slots, SLOT_CALL, call->claim.lane, worker->loop.now);
		if (!slot && may_wait)
			slots_wait(slots, &call->claim);
		slots_unlock(slots);
		if (!slot && may_wait)
			return;
	}
	submit(call, slot, worker);
}

void call_start(struct call *call, fuse_req_t request)
{
	start(call, request, true);
}

void call_start_now(struct call *call, fuse_req_t request)
{
	start(call, request, false);
}
