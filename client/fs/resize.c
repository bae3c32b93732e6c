/*
 * The page with a file's end is cached with zeros behind that end, and only the size hides them.
 * The kernel takes a new size before it drops that page (fuse_change_attributes()), and takes none
 * from a short READ if any reply came in between (fuse_read_update_size()). So neither is relied
 * on:
 *
 * - READs for the page cache are short only at node->readable, and the size that the kernel is
 * told, node->told, follows that only once the page with the old end is gone.
 * - A node that is cut has no pages from node->readable on, which is then the start of a page.
 * READs there are ESTALE, and any size from there on may be told.
 *
 * Dropping a page waits for its READ, so that is done in the pool.
 */
#include "client/fs/resize.h"

#include <errno.h>
#include <unistd.h>

/* A refused open that has not come back by now no longer holds resizes up. */
#define CONFIRMING_PATIENCE SECOND

uint64_t resize_tellable(const struct node *node)
{
	return node->cut ? MAX(node->size, node->told) : node->told;
}

static void set_told(struct fs *fs, struct node *node, uint64_t size)
{
	lock_take(&fs->tables.lock);
	node->told = size;
	lock_drop(&fs->tables.lock);
}

/* Dropping voids the reply that would have told the size, so a store of the last byte tells it. */
static void grow(struct fs *fs, struct node *node, uint64_t size, const struct request *last_byte)
{
	uint64_t old_end;

	lock_take(open_lock(fs, node));
	old_end = atomic_exchange(&node->readable, size);
	node->may_have_pages = true; /* that byte may be all of its page */
	node->pages_version = 0;
	lock_drop(open_lock(fs, node));
	notify_drop_pages(fs->channel, node_number(node), old_end);
	set_told(fs, node, size);
	if (last_byte->error || !last_byte->received ||
	    notify_store(fs->channel, node_number(node), size - 1, last_byte->buffer, 1))
		notify_expire(fs->channel, node_number(node));
}

static void cut(struct fs *fs, struct node *node, uint64_t size)
{
	uint64_t end = round_down(size, getpagesize());

	lock_take(open_lock(fs, node));
	node->cut = true; /* first: a READ that sees the new end must see this too */
	node->readable = end;
	node->pages_version = 0;
	lock_drop(open_lock(fs, node));
	notify_drop_pages(fs->channel, node_number(node), end);
	set_told(fs, node, end);
}

void resize_wake_all(struct fs *fs)
{
	struct call *waiting;

	assert(lock_held(&fs->tables.lock));
	while ((waiting = list_pop(&fs->awaiting_resizes, struct call, wake.task.entry)))
		call_wake(waiting);
}

static void end_resize(struct fs *fs, struct node *node)
{
	lock_take(&fs->tables.lock);
	node->resizing = false;
	if (node->confirming_since) /* it has voided the replies since that expiry too */
		fs->expired_at = node->expired_at = clock_now();
	resize_wake_all(fs);
	fs->resizes--;
	lock_drop(&fs->tables.lock);
}

/* It had moved node->readable, or done nothing that counts. */
void resize_finish_inherited(struct fs *fs, struct node *node)
{
	notify_drop_pages(fs->channel, node_number(node), MIN(node->told, node->readable));
	set_told(fs, node, node->readable);
	notify_expire(fs->channel, node_number(node));
	end_resize(fs, node);
}

static void run(struct work *work)
{
	struct call *call = container_of(work, struct call, resize.work);
	struct fs *fs = call->fs;
	struct node *node = call->node;

	if (call->resize.size < node->readable)
		cut(fs, node, call->resize.size);
	else
		grow(fs, node, call->resize.size, &call->request);
	end_resize(fs, node);
}

static void finished(struct task *task)
{
	call_resume(container_of(task, struct call, resize.work.finished));
}

/* It must have been counted in fs->resizes. */
static void in_pool(struct call *call, void (*job)(struct work *work), call_step *then)
{
	call_suspend(call, then);
	work_init(&call->resize.work, queue_lane(call->path), job, &call->worker->loop, finished);
	pool_submit(&call->resize.work);
}

void resize_await(struct call *call, call_step *then)
{
	struct fs *fs = call->fs;
	bool resizing;

	call_suspend(call, then);
	lock_take(&fs->tables.lock);
	resizing = call->node->resizing || call->node->stores;
	if (resizing)
		list_append(&fs->awaiting_resizes, &call->wake.task.entry);
	lock_drop(&fs->tables.lock);
	if (!resizing)
		call_wake(call);
}

enum move {
	MOVE_ON,
	MOVE_FETCH,
	MOVE_WAIT,
	MOVE_RESIZE
};

static enum move choose_move(struct fs *fs, struct call *call)
{
	struct node *node = call->node;
	bool grows = !node->cut && MIN(call->resize.size, node->size) > node->told;
	bool shrinks = node->size < node->told, was_done = call->resize.done;

	assert(lock_held(&fs->tables.lock));
	call->resize.done = !grows && !shrinks;
	/* The size may be told as soon as the old end is gone, but the kernel has it only at the
	 * end. */
	if (call->resize.done && node->resizing && !was_done)
		return MOVE_WAIT;
	if (call->resize.done || fs->stopping ||
	    (node->confirming_since && clock_now() < node->confirming_since + CONFIRMING_PATIENCE))
		return MOVE_ON;
	if (grows && !call->resize.asked)
		return MOVE_FETCH;
	node->outdated = true; /* so no more stores begin */
	if (node->resizing || node->stores)
		return MOVE_WAIT;
	if (node->confirming_since)
		node_doubt_permissions(node);
	node->confirming_since = 0;
	node->resizing = true;
	fs->resizes++;
	/* The byte that was fetched is the last only of the size that it was fetched for. */
	if (shrinks || node->size < call->resize.size) {
		call->resize.size = node->size;
		call->request.received = 0;
	}
	return MOVE_RESIZE;
}

static void step(struct call *call)
{
	struct fs *fs = call->fs;
	enum move move;

	lock_take(&fs->tables.lock);
	move = choose_move(fs, call);
	lock_drop(&fs->tables.lock);

	if (move == MOVE_FETCH) {
		call->resize.asked = true;
		call->request = (struct request){
			WIRE_READ,         0, call->node->identity, call->resize.size - 1, 1,
			.path = call->path
		};
		call_send(call, step);
	} else if (move == MOVE_WAIT) {
		resize_await(call, step);
	} else if (move == MOVE_RESIZE) {
		in_pool(call, run, step);
	} else {
		call->resize.then(call);
	}
}

void resize_start(struct call *call, uint64_t size, call_step *then)
{
	call->resize = (typeof(call->resize)){ .then = then, .size = size };
	step(call);
}

static void expire_name(struct work *work)
{
	struct call *call = container_of(work, struct call, resize.work);
	struct fs *fs = call->fs;
	struct node *node = call->node;

	notify_expire_name(fs->channel, node->parent, node->name);
	lock_take(&fs->tables.lock);
	node->name_expired = true;
	fs->resizes--;
	lock_drop(&fs->tables.lock);
}

void resize_expire_name(struct call *call, call_step *then)
{
	struct fs *fs = call->fs;
	const struct node *node = call->node;
	bool needed;

	lock_take(&fs->tables.lock);
	needed = node->name_cached && node->current && !node->name_expired && !fs->stopping;
	fs->resizes += needed;
	lock_drop(&fs->tables.lock);
	if (needed)
		in_pool(call, expire_name, then);
	else
		then(call);
}

void resizes_finish(struct fs *fs)
{
	for (unsigned left = 1; left; usleep(left ? 1000 : 0)) {
		watchdog_fail_all(&fs->watchdog);
		lock_take(&fs->tables.lock);
		fs->stopping = true;
		fs->cache.fills.stopping = true;
		left = fs->resizes + fs->cache.fills.works;
		lock_drop(&fs->tables.lock);
	}
}
