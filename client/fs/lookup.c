/* The steps of a walk: LOOKUP and READLINK. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/fs/access.h"
#include "client/fs/attributes.h"
#include "client/fs/open.h"
#include "client/fs/operations.h"
#include "client/fs/outage.h"
#include "client/fs/recall.h"
#include "client/fs/survey.h"
#include "proto/base/hash.h"

struct lookup_call {
	struct call call;
	const char *name;
	bool known; /* the kernel may only be checking a name that it holds */
	bool lacks_data, seen_lately, has_target; /* likewise of its node */
	uint64_t directory;                       /* its number, if it is one */
	uint64_t age;                             /* of an answer that was remembered */
};

struct symlink_target {
	uint64_t version;
	size_t length;
	char text[];
};

/* What the server said after open() began is all the check that the next step of it needs. */
static bool serves_next_step(const struct lookup_call *lookup)
{
	const struct call *call = &lookup->call;
	uint32_t mode = call->request.reply.attributes.mode;

	return call->request.operation == WIRE_OPEN &&
	       (S_ISREG(mode) || (S_ISLNK(mode) && lookup->has_target)) &&
	       habits_confirm_open(&call->fs->habits, call->waiter.caller.thread);
}

static void reply_entry(struct call *call)
{
	const struct wire_attributes *attributes = &call->request.reply.attributes;
	const struct caller caller = call->waiter.caller;
	struct fs_worker *worker = call->worker;
	struct fs *fs = worker->fs;
	struct node *parent = call->node;
	const struct lookup_call *lookup = (struct lookup_call *)call;
	bool kept = serves_next_step(lookup);
	struct fuse_entry_out entry;
	struct call *displaced;
	/* Should that open fail, the next must not find the kept lookup without one of its own. */
	struct node *node = entry_fill(fs, &entry, parent, lookup->name, attributes,
				       caller.arrived_at - lookup->age, lookup->age, !kept);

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
	uint64_t time = options->immutable
				? trust_time(call->fs, 0)
				: options->negative_timeout - ((struct lookup_call *)call)->age;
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

/* Answers from what is remembered, or else notes what is known of the name's node. */
static bool reply_recalled(struct lookup_call *lookup)
{
	struct call *call = &lookup->call;
	const struct caller *caller = &call->waiter.caller;
	struct fs *fs = call->fs;
	enum listing_verdict verdict;
	const struct node *node;
	uint64_t seen_at;

	lock_take(&fs->tables.lock);
	node = node_named(&fs->tables, call->node, lookup->name);
	verdict = recall_name(fs, caller, call->node, lookup->name, node,
			      &call->request.reply.attributes, &seen_at);
	if (verdict != NAME_UNKNOWN && !(node && S_ISDIR(node->type)))
		survey_count_hit(fs);
	lookup->known = node;
	lookup->directory = node && S_ISDIR(node->type) ? node_number(node) : 0;
	lookup->lacks_data =
		!node || (S_ISREG(node->type) && !node->pages_version && !node->unreadable);
	lookup->seen_lately =
		node && caller->arrived_at < node->size_at + fs->options->attr_timeout;
	lookup->has_target = node && S_ISLNK(node->type) && node_local(&fs->tables, node)->target;
	lock_drop(&fs->tables.lock);

	if (verdict == NAME_UNKNOWN)
		return false;
	lookup->age = age_at(seen_at, caller->arrived_at);
	(verdict == NAME_LISTED ? reply_entry : reply_missing)(call);
	return true;
}

static bool reply_last_directory(struct call *call)
{
	const char *name = ((struct lookup_call *)call)->name;
	const struct caller *caller = &call->waiter.caller;
	struct wire_attributes attributes;
	struct fuse_entry_out entry;
	struct fs *fs = call->fs;
	uint64_t age;
	bool known;

	lock_take(&fs->tables.lock);
	known = outage_attributes(fs, caller, node_named(&fs->tables, call->node, name),
				  &attributes, &age);
	lock_drop(&fs->tables.lock);
	if (!known || !entry_fill(fs, &entry, call->node, name, &attributes,
				  caller->arrived_at - age, age, true))
		return false;
	reply_data(fs->channel, caller, &entry, sizeof(entry));
	return true;
}

static void ask(struct lookup_call *lookup, bool opens)
{
	struct call *call = &lookup->call;
	const struct node *parent = call->node;
	struct request *request = &call->request;
	const struct fs *fs = call->fs;

	*request = (struct request){ WIRE_LOOKUP, parent->parent ? WIRE_SAME_PARENT : 0,
				     parent->identity, .path = call->path };
	request->flags |=
		(lookup->known ? 0 : access_flag(fs)) | (fs->options->immutable ? 0 : WIRE_HELD);
	if (opens) {
		request->operation = WIRE_OPEN;
		request->flags |= WIRE_WHOLE | walk_flag(fs);
		if (lookup->lacks_data && lookup->name != call->path) /* not a drive */
			request->length = open_data_limit(fs);
	}
	call_send_now(call, found);
}

static void surveyed(struct call *call)
{
	if (!reply_recalled((struct lookup_call *)call))
		ask((struct lookup_call *)call, false);
}

void fs_lookup(struct fs_worker *worker, const struct caller *caller, struct node *parent,
	       const char *name)
{
	struct lookup_call *call = call_create(worker, caller, sizeof(*call), parent, name);
	bool opens;

	if (!call)
		return;
	call->name = call->call.path + strlen(call->call.path) - strlen(name);
	call->call.waiter.subject = hash64(node_number(parent), name, strlen(name)) | 1;
	if (reply_recalled(call) ||
	    (call->directory &&
	     outage_answers(&call->call, call->directory, WIRE_LOOKUP, reply_last_directory)))
		return;
	/* A file that is opened again and again is better served by a name that lasts. */
	opens = habits_expect_open(&worker->fs->habits, caller->thread, caller->arrived_at) &&
		!call->seen_lately;
	if (opens || !survey_start(&call->call, surveyed))
		ask(call, opens);
}

static uint64_t link_version(const struct node *node, const struct wire_attributes *attributes)
{
	return (attributes->flags & WIRE_SETTLED) && node_has_version(node, attributes)
		       ? wire_version(attributes)
		       : 0;
}

static void reply_target(struct call *call)
{
	size_t length = MIN(call->request.received, PATH_MAX - 1);
	uint64_t version = link_version(call->node, &call->request.reply.attributes);
	struct tables *tables = &call->fs->tables;
	struct symlink_target **target = &node_local(tables, call->node)->target;

	lock_take(&tables->lock);
	if (version && !*target &&
	    (*target = table_allocate(&tables->nodes, sizeof(**target) + length))) {
		**target = (struct symlink_target){ version, length };
		memcpy((*target)->text, call->request.buffer, length);
	}
	lock_drop(&tables->lock);
	call_reply(call, call->request.buffer, length);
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

/* A target that is set lasts as long as its node. */
static void reply_kept_target(struct call *call)
{
	const struct symlink_target *target = node_local(&call->fs->tables, call->node)->target;

	call_reply(call, target->text, target->length);
}

/* Whether the @lookup of this very walk has shown the link whose target is kept. */
static bool take_over(struct call *call, const struct call *lookup)
{
	const struct wire_attributes *attributes = &lookup->request.reply.attributes;
	struct tables *tables = &call->fs->tables;
	const struct symlink_target *target;
	bool same;

	lock_take(&tables->lock);
	target = node_local(tables, call->node)->target;
	same = target && target->version == link_version(call->node, attributes);
	node_note_size(call->node, attributes->size, lookup->request.submitted_at);
	lock_drop(&tables->lock);
	if (same) {
		call->waiter.caller.arrived_at = lookup->waiter.caller.arrived_at;
		call->request = lookup->request;
	}
	return same;
}

/*
 * Nothing tells an OPEN which links led to it, so each step through one has to see the server. It
 * goes by the name alone, so that a link that was swapped gives its new target at once.
 */
void fs_readlink(struct fs_worker *worker, const struct caller *caller, struct node *node)
{
	struct fs *fs = worker->fs;
	struct call *lookup =
		habits_follows(&fs->habits, caller->thread, node_number(node), caller->arrived_at);
	struct call *call = call_create(worker, caller, sizeof(*call), node, NULL);

	if (call && lookup && take_over(call, lookup)) {
		access_check(call, node_parent(&fs->tables, node), reply_kept_target);
	} else if (call) {
		call->request = (struct request){ WIRE_READLINK, walk_flag(fs), .length = PATH_MAX,
						  .path = call->path };
		call_send(call, found_target);
	}
	call_destroy(lookup, worker);
}
