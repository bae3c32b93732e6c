/*
 * Where the server's permissions deny what the kernel may have granted, the node is expired and the
 * open refused with ESTALE. do_filp_open() then walks again, and fuse_permission() fetches them.
 *
 * Another walk may have been judged before that expiry, and reach us after it:
 *
 *	A: passes the directory                                        OPEN
 *	B:                        OPEN, expiry, ESTALE
 *
 * The kernel does not say when a walk began. So for a while after an expiry each thread is sent
 * back once, unless it is seen to look the directory up. Threads that we cannot tell apart are all
 * kept waiting, for a shorter while, and then sent back. This has to end, since some callers in the
 * kernel never try again.
 *
 * A resize voids the reply that brings the new permissions, and the kernel would then judge by the
 * old ones. So none starts until an open has passed again; until then the node is "confirming".
 */
#include "client/fs/access.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/fs/recall.h"
#include "client/fs/resize.h"

#define DOUBT_TIME (2 * SECOND)
#define OUTSIDERS_PAUSE (100 * MILLISECOND)

struct probe {
	struct request request;
	struct node *node;
	char path[];
};

unsigned access_flag(const struct fs *fs)
{
	return fs->kernel_judges && !fs->options->immutable ? WIRE_WALK : 0;
}

void access_finish_expiry(struct fs *fs, struct node *node)
{
	notify_expire(fs->channel, node_number(node));
	node->confirming_since = fs->expired_at = node->expired_at = clock_now();
	node->expiring = false;
}

void access_expire(struct fs *fs, struct node *node, const struct wire_attributes *attributes)
{
	assert(lock_held(&fs->tables.lock));
	node->expiring = true;
	node_set_permissions(node, attributes);
	node_note(&fs->tables, node, attributes, NEVER);
	if (!node->parent)
		fs->estate->root_attributes = *attributes;
	access_finish_expiry(fs, node);
}

/*
 * Replies overtake each other, so one from before a chmod that opened the node can look like one
 * that closed it. A needless expiry would cost other callers their last try. A probe needs none of
 * this, since it is the second question already.
 */
bool access_asks_again(struct call *call, const char *name)
{
	struct tables *tables = &call->fs->tables;
	const struct node *node;

	if (call->asked_again || !access_flag(call->fs))
		return false;
	lock_take(&tables->lock);
	node = name ? node_named(tables, call->node, name) : call->node;
	call->asked_again = node && call->waiter.caller.arrived_at > node->expired_at &&
			    node_grants_more(node, &call->request.reply.attributes);
	lock_drop(&tables->lock);
	return call->asked_again;
}

/* A call from before the last expiry may bring older news than that did. It is refused anyway. */
void access_compare(const struct call *call, struct node *node,
		    const struct wire_attributes *attributes)
{
	assert(lock_held(&call->fs->tables.lock));
	if (!access_flag(call->fs) || call->waiter.caller.arrived_at <= node->expired_at)
		return;
	if (node_grants_more(node, attributes))
		access_expire(call->fs, node, attributes);
	else
		node_set_permissions(node, attributes);
}

/* A request that arrives by this time may come from a walk that an expiry has overtaken. */
static uint64_t doubtful_until(const struct fs *fs, const struct node *node, pid_t thread)
{
	uint64_t latest = 0;

	assert(lock_held(&fs->tables.lock));
	for (; node && fs->expired_at; node = node_parent(&fs->tables, node))
		latest = MAX(latest, node->expired_at);
	if (!latest || !thread)
		return latest ? latest + OUTSIDERS_PAUSE : 0;
	return fs->estate->sent_back_at[thread % THREADS_LIMIT] >= latest ? latest
									  : latest + DOUBT_TIME;
}

bool access_is_fresh(const struct fs *fs, const struct node *node, const struct caller *caller)
{
	return caller->arrived_at > doubtful_until(fs, node, caller->thread);
}

static void decide(struct call *call)
{
	const struct caller *caller = &call->waiter.caller;
	struct fs *fs = call->fs;
	struct node *node = call->node;
	bool passed, resizing;
	uint64_t until;

	lock_take(&fs->tables.lock);
	until = doubtful_until(fs, node, caller->thread);
	resizing = node->confirming_since && node->resizing;
	passed = call->access.passed && caller->arrived_at > until && !resizing;
	if (passed && call->access.from != node)
		node->confirming_since = 0;
	if (!passed && caller->thread && fs->expired_at)
		fs->estate->sent_back_at[caller->thread % THREADS_LIMIT] = clock_now();
	lock_drop(&fs->tables.lock);

	call->access.passed = passed;
	if (passed)
		call->access.then(call);
	else if (resizing)
		resize_await(call, decide);
	else if (!caller->thread && until && clock_now() <= until)
		call_sleep(call, until + 1, decide);
	else
		call_fail(call, -ESTALE);
}

static void probed(struct request *request)
{
	struct probe *probe = container_of(request, struct probe, request);
	struct call *call = request->context;
	struct fs *fs = call->fs;
	bool found = !request->error && S_ISDIR(request->reply.attributes.mode);

	lock_take(&fs->tables.lock);
	if (found)
		access_compare(call, probe->node, &request->reply.attributes);
	if (found && !probe->node->parent)
		fs->estate->above_root = request->reply.path_permissions;
	lock_drop(&fs->tables.lock);
	call->access.passed &= found;
	free(probe);
	if (!--call->access.probes)
		call_resume(call);
}

/* The fold does not say which directory differs, so each is looked up, whatever is there now. */
static void probe_all(struct call *call)
{
	const struct tables *tables = &call->fs->tables;

	for (struct node *node = call->access.from; node; node = node_parent(tables, node)) {
		struct probe *probe =
			malloc(sizeof(*probe) + node_path(tables, node, NULL, NULL) + 1);

		call->access.passed &= probe != NULL;
		if (!probe)
			break;
		node_path(tables, node, NULL, probe->path);
		probe->node = node;
		probe->request =
			(struct request){ WIRE_LOOKUP,         node->parent ? 0 : WIRE_WALK,
					  .path = probe->path, .abandoned = &call->waiter.abandoned,
					  .done = probed,      .context = call };
		call->access.probes++;
		queue_submit(call->worker->fetcher.queue, &probe->request);
	}
	if (call->access.probes)
		call_suspend(call, decide);
	else
		decide(call);
}

/* The directory of all exports is made up, and no part of the server's fold. */
static uint64_t fold(const struct fs *fs, const struct node *node)
{
	uint64_t above =
		node->parent ? fold(fs, node_parent(&fs->tables, node)) : fs->estate->above_root;

	assert(lock_held(&fs->tables.lock));
	if (!node->parent && !*fs->tables.root_path)
		return WIRE_FOLD_START;
	return wire_fold_permissions(above, node->permissions);
}

void access_check(struct call *call, struct node *parent, call_step *then)
{
	struct fs *fs = call->fs;
	bool same;

	call->access = (typeof(call->access)){ .then = then, .from = parent, .passed = then };
	lock_take(&fs->tables.lock);
	same = !parent || !access_flag(fs) ||
	       fold(fs, parent) == call->request.reply.path_permissions;
	recall_vouch(fs, parent, &call->request);
	lock_drop(&fs->tables.lock);
	if (same)
		decide(call);
	else
		probe_all(call);
}

void access_fail(struct call *call, struct node *parent, int error)
{
	if (error == -ESTALE)
		access_check(call, parent, NULL);
	else
		call_fail(call, error);
}

void access_enter(struct call *call, const char *name, call_step *then)
{
	const struct wire_attributes *attributes = &call->request.reply.attributes;
	const struct caller *caller = &call->waiter.caller;
	struct fs *fs = call->fs;
	uint64_t until = 0;
	struct node *node;

	lock_take(&fs->tables.lock);
	node = node_named(&fs->tables, call->node, name);
	if (node && node_has_version(node, attributes)) {
		access_compare(call, node, attributes);
		if (access_is_fresh(fs, call->node, caller))
			until = doubtful_until(fs, node, caller->thread);
	}
	if (caller->thread && until >= caller->arrived_at)
		fs->estate->sent_back_at[caller->thread % THREADS_LIMIT] = clock_now();
	lock_drop(&fs->tables.lock);
	if (!caller->thread && until >= caller->arrived_at)
		call_sleep(call, until + 1, then);
	else
		then(call);
}
