/* The steps of a walk: LOOKUP and READLINK. */
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "client/fs/access.h"
#include "client/fs/attributes.h"
#include "client/fs/open.h"
#include "client/fs/operations.h"
#include "proto/base/hash.h"

struct lookup_call {
	struct call call;
	const char *name;
	bool known; /* the kernel may only be checking a name that it holds */
};

static void reply_entry(struct call *call)
{
	const struct wire_attributes *attributes = &call->request.reply.attributes;
	const struct caller caller = call->waiter.caller;
	struct fs_worker *worker = call->worker;
	struct fs *fs = worker->fs;
	struct node *parent = call->node;
	/* What the server said after open() began is all the check that an open needs. */
	bool kept = call->request.operation == WIRE_OPEN && S_ISREG(attributes->mode) &&
		    habits_confirm_open(&fs->habits, caller.thread);
	struct fuse_entry_out entry;
	struct call *displaced;
	/* Should that open fail, the next must not find the kept lookup without one of its own. */
	struct node *node = entry_fill(fs, &entry, parent, ((struct lookup_call *)call)->name,
				       attributes, caller.arrived_at, 0, !kept);

	if (!node) {
		call_fail(call, -ENOMEM);
		return;
	}
	if (!S_ISDIR(node->type) && parent->withheld_from)
		habits_withheld(&fs->habits, atomic_exchange(&parent->withheld_from, 0), true);
	displaced = habits_looked_up(&fs->habits, caller.thread, entry.nodeid, kept ? call : NULL,
				     clock_now());
	reply_data(fs->channel, &caller, &entry, sizeof(entry));
	call_destroy(displaced, worker);
	call_destroy(kept ? NULL : call, worker);
}

/* An entry without a node is an ENOENT that the kernel may keep. */
static void reply_missing(struct call *call)
{
	const struct options *options = call->fs->options;
	uint64_t time = options->immutable ? trust_time(call->fs, 0) : options->negative_timeout;
	struct fuse_entry_out entry = { .entry_valid = time / SECOND,
					.entry_valid_nsec = time % SECOND };

	call_reply(call, &entry, sizeof(entry));
}

static void found(struct call *call)
{
	const struct lookup_call *lookup = (struct lookup_call *)call;
	struct request *request = &call->request;
	int error = request->error;

	if (error && error != -ENOENT && error != -ESTALE && request->operation == WIRE_OPEN) {
		/* A file that cannot be opened or read still has a name. */
		request->operation = WIRE_LOOKUP;
		request->flags &= ~WIRE_WHOLE;
		request->length = 0;
		call_send(call, found);
	} else if (error == -ENOENT) {
		reply_missing(call);
	} else if (error) {
		access_fail(call, call->node, error);
	} else if (!S_ISDIR(request->reply.attributes.mode)) {
		reply_entry(call);
	} else if (lookup->known && access_asks_again(call, lookup->name)) {
		call_send(call, found);
	} else if (lookup->known) {
		/* fuse_dentry_revalidate() would swallow an ESTALE, and walk on. */
		access_enter(call, lookup->name, reply_entry);
	} else { /* chdir() sends no request, so this is the last chance to keep somebody out */
		access_check(call, call->node, reply_entry);
	}
}

void fs_lookup(struct fs_worker *worker, const struct caller *caller, struct node *parent,
	       const char *name)
{
	struct lookup_call *call = call_create(worker, caller, sizeof(*call), parent, name);
	struct fs *fs = worker->fs;
	bool lacks_data, seen_lately;
	struct request *request;
	const struct node *node;

	if (!call)
		return;
	lock_take(&fs->tables.lock);
	node = node_named(&fs->tables, parent, name);
	lacks_data = !node || (S_ISREG(node->type) && !node->pages_version && !node->unreadable);
	seen_lately = node && caller->arrived_at < node->size_at + fs->options->attr_timeout;
	lock_drop(&fs->tables.lock);

	call->known = node;
	call->name = call->call.path + strlen(call->call.path) - strlen(name);
	call->call.waiter.subject = hash64(node_number(parent), name, strlen(name)) | 1;
	request = &call->call.request;
	*request = (struct request){ WIRE_LOOKUP, parent->parent ? WIRE_SAME_PARENT : 0,
				     parent->identity, .path = call->call.path };
	request->flags |=
		(call->known ? 0 : access_flag(fs)) | (fs->options->immutable ? 0 : WIRE_HELD);
	/* A file that is opened again and again is better served by a name that lasts. */
	if (habits_expect_open(&fs->habits, caller->thread, caller->arrived_at) && !seen_lately) {
		request->operation = WIRE_OPEN;
		request->flags |= WIRE_WHOLE | access_flag(fs);
		if (lacks_data && call->name != call->call.path) /* not a drive */
			request->length = open_data_limit(fs);
	}
	call_send_now(&call->call, found);
}

static void reply_target(struct call *call)
{
	call_reply(call, call->request.buffer, MIN(call->request.received, PATH_MAX - 1));
}

static void found_target(struct call *call)
{
	struct node *parent = node_parent(&call->fs->tables, call->node);
	int error = call->request.error;

	/* ESTALE makes the kernel look at what the name has become. */
	if (error == -EINVAL || error == -ENOENT || error == -ENOTDIR || error == -ELOOP)
		error = -ESTALE;
	if (error)
		access_fail(call, parent, error);
	else
		access_check(call, parent, reply_target);
}

/* It goes by the name alone, so that a link that was swapped gives its new target at once. */
void fs_readlink(struct fs_worker *worker, const struct caller *caller, struct node *node)
{
	struct call *call = call_create(worker, caller, sizeof(*call), node, NULL);

	if (!call)
		return;
	call->request = (struct request){ WIRE_READLINK, access_flag(worker->fs),
					  .length = PATH_MAX, .path = call->path };
	call_send(call, found_target);
}
