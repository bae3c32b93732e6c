/*
 * OPEN checks a file with the server, and brings a small one along.
 *
 * An open keeps the page cache if all its pages are of the settled version that the server shows
 * now: node->pages_version, which any other page sets to 0. If not, the kernel drops the pages, but
 * only when the opener runs again (fuse_open()). So all opens join in that node->drop, until one of
 * them is seen to have returned.
 */
#include "client/fs/open.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "client/fs/access.h"
#include "client/fs/operations.h"
#include "client/fs/recall.h"
#include "client/fs/renew.h"
#include "client/fs/resize.h"
#include "client/fs/store.h"

/*
 * Up to this size, much of a file's time goes by before its reads have proved to be a run. But
 * loaders treat the files of a directory alike, so after a few we presume that.
 */
#define MEDIUM_FILE (32 * MIB)
#define FILES_TO_PRESUME 3

struct open_call {
	struct call call;
	unsigned flags;
	struct wire_attributes attributes; /* mode 0: the server was not asked */
};

void open_count_read(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
		     const struct cache_file *file, ssize_t result)
{
	uint64_t now = clock_after(caller->arrived_at, worker->loop.now);
	uid_t user = caller->user == USER_UNKNOWN ? atomic_load(&handle->user) : caller->user;

	if (user == USER_UNKNOWN)
		handle->user = user = caller_user(caller);
	meter_served(&worker->fetcher.meter, &file->label, caller->thread, user,
		     &(struct outcome){ MAX(result, 0), now - caller->arrived_at, result < 0 },
		     now);
}

static bool is_medium(const struct node *node)
{
	return node->size > WIRE_BLOCK_SIZE && node->size <= MEDIUM_FILE && !node->drive;
}

static void leave(struct fs *fs, struct node *node)
{
	struct node_local *local = node_local(&fs->tables, node);
	struct node *parent = node_parent(&fs->tables, node);
	struct cache_file *file = local->open->file;
	int as_presumed;

	assert(lock_held(open_lock(fs, node)));
	if (--node->opens)
		return;
	as_presumed = reader_close(&fs->cache, file, &file->shared_reader, node->size);
	if (is_medium(node) && as_presumed >= 0)
		parent->files_read_whole =
			as_presumed ? MIN(parent->files_read_whole + 1, FILES_TO_PRESUME) : 0;
	store_park(fs, node, file);
	free(local->open);
	local->open = NULL;
}

void fs_close_file(struct fs *fs, struct handle *handle)
{
	struct node *node = node_find(&fs->tables, handle->node);
	struct reader **direct = (struct reader **)handle_local(&fs->tables, handle);

	lock_take(open_lock(fs, node));
	open_has_returned(node, handle);
	if (*direct)
		reader_close(&fs->cache, node_local(&fs->tables, node)->open->file, direct, 0);
	leave(fs, node);
	lock_drop(open_lock(fs, node));
	handle_destroy(&fs->tables, handle);
}

int open_enter(struct fs *fs, struct node *node, const char *path)
{
	struct node_local *local = node_local(&fs->tables, node);

	if (!local->open) {
		struct open_node *open = malloc(sizeof(*open));

		if (open)
			*open = (struct open_node){
				store_unpark(fs, node) ?: cache_file_create(&node->identity, path)
			};
		if (!open || !open->file) {
			free(open);
			return -ENOMEM;
		}
		local->open = open;
	}
	node->opens++;
	return 0;
}

/* NULL without memory. */
static struct handle *join(struct fs *fs, struct call *call)
{
	struct handle *handle;

	assert(lock_held(open_lock(fs, call->node)));
	if (open_enter(fs, call->node, call->path))
		return NULL;
	handle = handle_create(&fs->tables, call->node, call->waiter.caller.unique,
			       renew_first_at(fs, call->worker->loop.now));
	if (!handle)
		leave(fs, call->node);
	return handle;
}

/*
 * Spares the kernel its READs. Storing locks pages, so it must not meet a READ that waits for us:
 * there is none while this is the only open, and the open lock keeps others from being answered.
 */
static bool store_pages(struct fs *fs, struct call *call, struct handle *handle,
			const struct open_node *open)
{
	const struct request *fetched = &call->request;

	struct node *node = call->node;

	assert(lock_held(open_lock(fs, node)));
	if (node->opens > 1 || fetched->operation != WIRE_OPEN || !fetched->received || node->cut ||
	    fetched->received != node->readable || !node_has_version(node, &open->attributes) ||
	    notify_store(fs->channel, node_number(node), 0, fetched->buffer, fetched->received))
		return false;

	meter_fetched(&call->worker->fetcher.meter, &open->file->label, fetched);
	open_count_read(call->worker, &call->waiter.caller, handle, open->file,
			(ssize_t)fetched->received);
	return true;
}

static uint64_t settled_version(const struct open_call *call)
{
	return call->attributes.flags & WIRE_SETTLED ? wire_version(&call->attributes) : 0;
}

/* Whether the node has no pages of the version that this open has found. */
static bool is_cold(const struct fs *fs, const struct open_call *call)
{
	const struct node *node = call->call.node;
	uint64_t version = settled_version(call);

	return !node->may_have_pages ||
	       (!fs->options->immutable && (!version || version != node->pages_version));
}

/* For a cold open. */
static void start_afresh(struct fs *fs, struct open_call *call, struct handle *handle)
{
	struct node *node = call->call.node;
	struct open_node *open = node_local(&fs->tables, node)->open;
	uint64_t version = settled_version(call);
	bool first = !atomic_exchange(&node->may_have_pages, true);

	store_allow(node, handle->record.number);
	reader_close(&fs->cache, open->file, &open->file->shared_reader, 0);
	if (store_pages(fs, &call->call, handle, open)) {
		node->pages_version = call->call.request.reply.version == version ? version : 0;
		node->drop = 0;
		return;
	}
	node->drop = first ? 0 : handle->record.number;
	node->pages_version = version;
}

static void grant(struct call *base)
{
	struct open_call *call = (struct open_call *)base;
	struct fs *fs = base->fs;
	struct node *node = base->node;
	struct fuse_open_out out = {};
	struct handle *handle;
	bool cold;

	lock_take(open_lock(fs, node));
	cold = is_cold(fs, call);
	if (cold && !store_revoke(node)) {
		/* So that the next open is cold too, should this one end. */
		node->pages_version = 0;
		lock_drop(open_lock(fs, node));
		resize_await(base, grant);
		return;
	}
	handle = join(fs, base);
	if (handle) {
		struct open_node *open = node_local(&fs->tables, node)->open;
		bool direct = bypasses_page_cache(fs, node->drive) || node->cut;

		if (call->attributes.mode)
			open->attributes = call->attributes;
		out.fh = handle->record.number;
		if (cold)
			start_afresh(fs, call, handle);
		handle->drop = node->drop;
		out.open_flags = handle->drop ? 0 : FOPEN_KEEP_CACHE;
		/* With FOPEN_DIRECT_IO the pieces of a large O_DIRECT read would come one at a
		 * time. */
		out.open_flags |= direct && !(call->flags & O_DIRECT) ? FOPEN_DIRECT_IO : 0;
		handle->presumed =
			is_medium(node) && !direct && !(call->flags & O_DIRECT) &&
			node_parent(&fs->tables, node)->files_read_whole == FILES_TO_PRESUME;
		if (handle->presumed && cold)
			reader_presume(&base->worker->fetcher, open->file, node->readable);
	}
	lock_drop(open_lock(fs, node));
	if (handle)
		call_reply(base, &out, sizeof(out));
	else
		call_fail(base, -ENOMEM);
}

static void refuse(struct call *call)
{
	access_fail(call, node_parent(&call->fs->tables, call->node), -ESTALE);
}

static void grant_resized(struct call *call)
{
	struct fs *fs = call->fs;
	bool ready;

	lock_take(&fs->tables.lock);
	ready = call->resize.done && !call->node->confirming_since;
	if (ready) /* the attributes that the kernel holds are those of another version */
		notify_expire(fs->channel, node_number(call->node));
	lock_drop(&fs->tables.lock);
	(ready ? grant : refuse)(call);
}

/* The caller may have it, but it is no longer the version that the node was made for. */
static void grant_in_place(struct call *call)
{
	resize_start(call, ((struct open_call *)call)->attributes.size, grant_resized);
}

/*
 * No reply is sure to make the kernel's size smaller, so a cut node bypasses the page cache. To
 * give that back it is expired: the open that then passes shows that the kernel has the present
 * size.
 */
static bool may_mend(struct fs *fs, struct open_call *call)
{
	struct node *node = call->call.node;

	assert(lock_held(open_lock(fs, node)) && lock_held(&fs->tables.lock));
	return node->cut && !node->resizing && access_flag(fs) &&
	       (call->attributes.flags & WIRE_SETTLED) && node->size == call->attributes.size &&
	       node->size >= node->told && !node->opens;
}

static void mend_and_grant(struct call *base)
{
	struct open_call *call = (struct open_call *)base;
	struct fs *fs = base->fs;
	struct node *node = base->node;

	lock_take(open_lock(fs, node));
	lock_take(&fs->tables.lock);
	if (may_mend(fs, call) && node->mending_to == wire_version(&call->attributes)) {
		node->readable = node->told = node->size;
		node->cut = false;
	}
	lock_drop(&fs->tables.lock);
	lock_drop(open_lock(fs, node));
	grant_in_place(base);
}

static void check_in_place(struct call *call)
{
	access_check(call, node_parent(&call->fs->tables, call->node), mend_and_grant);
}

static void check_changed(struct call *base)
{
	struct open_call *call = (struct open_call *)base;
	struct fs *fs = base->fs;
	struct node *node = base->node;
	bool look_again;

	lock_take(open_lock(fs, node));
	lock_take(&fs->tables.lock);
	/* A lookup gives a new node. Whoever comes back to this one has no name to look up. */
	look_again = node->name_cached && !node->refused;
	node->refused = true;
	access_compare(base, node, &call->attributes);
	if (may_mend(fs, call) && node->mending_to != wire_version(&call->attributes)) {
		node->mending_to = wire_version(&call->attributes);
		access_expire(fs, node, &call->attributes);
	} else if (look_again && node->cut) { /* so are all others who have come by the name */
		access_expire(fs, node, &call->attributes);
	}
	lock_drop(&fs->tables.lock);
	lock_drop(open_lock(fs, node));
	if (look_again)
		refuse(base);
	else /* the next open by name would not be sent back either */
		resize_expire_name(base, check_in_place);
}

static void ask(struct open_call *call);

static void answered(struct call *base)
{
	struct open_call *call = (struct open_call *)base;
	struct fs *fs = base->fs;
	struct node *node = base->node;
	bool changed, shorter;

	if (base->request.error == -EIO && base->request.length) {
		node->unreadable = true; /* a bad sector must fail only its own reads */
		ask(call);
		return;
	}
	if (base->request.error) {
		access_fail(base, node_parent(&fs->tables, node), base->request.error);
		return;
	}
	if (access_asks_again(base, NULL)) {
		ask(call);
		return;
	}
	call->attributes = base->request.reply.attributes;
	if (fs->options->immutable) {
		grant(base);
		return;
	}
	lock_take(&fs->tables.lock);
	node_note_size(node, call->attributes.size, base->request.submitted_at);
	node->outdated |= !node_has_version(node, &call->attributes);
	changed = node->outdated;
	shorter = node->size < node->told;
	if (!changed)
		access_compare(base, node, &call->attributes);
	lock_drop(&fs->tables.lock);

	if (!changed)
		access_check(base, node_parent(&fs->tables, node), grant);
	else if (shorter)
		resize_start(base, call->attributes.size, check_changed);
	else
		check_changed(base);
}

static void ask(struct open_call *call)
{
	const struct fs *fs = call->call.fs;
	const struct node *node = call->call.node;
	struct request *request = &call->call.request;

	*request = request_about(node, WIRE_OPEN, call->call.path);
	request->flags |= walk_flag(fs);
	if (node->size <= open_data_limit(fs) && !node->pages_version && !node->unreadable &&
	    !(call->flags & O_DIRECT) && !bypasses_page_cache(fs, node->drive))
		request->length = node->size;
	call_send_now(&call->call, answered);
}

void fs_open(struct fs_worker *worker, const struct caller *caller, struct node *node,
	     unsigned flags)
{
	struct fs *fs = worker->fs;
	struct call *lookup =
		habits_opens(&fs->habits, caller->thread, node_number(node), caller->arrived_at);
	struct open_call *call = call_create(worker, caller, sizeof(*call), node, NULL);

	if (call)
		call->flags = flags;
	if (call && (flags & O_ACCMODE) != O_RDONLY) {
		call_fail(&call->call, -EROFS);
	} else if (call && lookup) {
		call->call.waiter.caller.arrived_at = lookup->waiter.caller.arrived_at;
		call->call.request = lookup->request;
		call->call.claim.slot = lookup->claim.slot;
		lookup->claim.slot = NULL;
		answered(&call->call);
	} else if (call && fs->options->immutable && node->may_have_pages) {
		grant(&call->call);
	} else if (call) {
		ask(call);
	}
	call_destroy(lookup, worker);
}
