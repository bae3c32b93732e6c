/* GETATTR. The root always answers, or umount would hang with the server. */
#include "client/fs/attributes.h"

#include <errno.h>
#include <sys/stat.h>

#include "client/fs/access.h"
#include "client/fs/open.h"
#include "client/fs/operations.h"
#include "client/fs/outage.h"
#include "client/fs/recall.h"
#include "client/fs/resize.h"

/* cat and Python read in these units, which only a drive past the page cache needs to be large. */
#define STREAMING_IO_SIZE WIRE_BLOCK_SIZE
#define USUAL_IO_SIZE 4096

struct getattr_call {
	struct call call;
	struct wire_attributes attributes;
};

static mode_t shown_mode(const struct options *options, mode_t mode)
{
	if (options->mode == SETTING_UNSET || S_ISLNK(mode))
		return mode & (S_IFMT | ALLPERMS);
	/* Whoever may read a directory may enter it. */
	return (mode & S_IFMT) | options->mode | (S_ISDIR(mode) ? (options->mode & 0444) >> 2 : 0);
}

static struct fuse_attr shown(const struct fs *fs, const struct wire_attributes *attributes)
{
	const struct options *options = fs->options;
	bool drive = attributes->flags & WIRE_DRIVE;
	uint32_t minor = attributes->device_minor;

	return (struct fuse_attr){
		.ino = attributes->inode,
		.size = attributes->size,
		.blocks = attributes->blocks,
		.atime = attributes->accessed.seconds,
		.mtime = attributes->modified.seconds,
		.ctime = attributes->changed.seconds,
		.atimensec = attributes->accessed.nanoseconds,
		.mtimensec = attributes->modified.nanoseconds,
		.ctimensec = attributes->changed.nanoseconds,
		.mode = shown_mode(options, attributes->mode),
		.nlink = attributes->links,
		.uid = options->uid != SETTING_UNSET ? options->uid
		       : drive                       ? fs->owner
						     : attributes->owner,
		.gid = options->gid != SETTING_UNSET ? options->gid
		       : drive                       ? fs->group
						     : attributes->group,
		/* As the kernel's new_encode_dev(). */
		.rdev = (minor & 0xff) | attributes->device_major << 8 | (minor & ~0xff) << 12,
		.blksize =
			drive && bypasses_page_cache(fs, drive) ? STREAMING_IO_SIZE : USUAL_IO_SIZE,
	};
}

struct node *entry_fill(struct fs *fs, struct fuse_entry_out *entry, struct node *parent,
			const char *name, const struct wire_attributes *attributes,
			uint64_t asked_at, uint64_t age, bool name_lasts)
{
	struct node *node = node_link(&fs->tables, parent, name, attributes, asked_at);
	bool changing =
		S_ISREG(attributes->mode) && !(attributes->flags & (WIRE_SETTLED | WIRE_DRIVE));
	uint64_t time = trust_time(fs, age);
	/* A file that is still changing is looked up for each open, which then needs no second try.
	 */
	uint64_t name_time = fs->options->immutable || (name_lasts && !changing) ? time : 0;

	if (!node)
		return NULL;
	budget_note_growth(fs);
	if (S_ISDIR(node->type)) {
		lock_take(&fs->tables.lock);
		recall_note(fs, node, attributes, asked_at);
		lock_drop(&fs->tables.lock);
	}
	if (name_time && !node->name_cached)
		node->name_cached = true;
	*entry = (struct fuse_entry_out){
		.nodeid = node_number(node),
		.generation = node->record.generation,
		.entry_valid = name_time / SECOND,
		.entry_valid_nsec = name_time % SECOND,
		.attr_valid = time / SECOND,
		.attr_valid_nsec = time % SECOND,
		.attr = shown(fs, attributes),
	};
	return node;
}

/* They were true @age before the caller came. Without @attributes, it gives the root's last. */
static void reply_attributes(struct fs *fs, const struct caller *caller, struct node *node,
			     const struct wire_attributes *attributes, uint64_t age)
{
	struct fuse_attr_out out;
	uint64_t time = trust_time(fs, age);

	lock_take(&fs->tables.lock);
	if (!node->parent && attributes && caller->arrived_at > node->expired_at)
		fs->estate->root_attributes = *attributes;
	attributes = attributes ?: &fs->estate->root_attributes;
	node_note(&fs->tables, node, attributes, caller->arrived_at - age);
	out = (struct fuse_attr_out){ .attr = shown(fs, attributes) };
	if (S_ISREG(node->type))
		out.attr.size = resize_tellable(node);
	if (out.attr.size != attributes->size)
		time = 0;
	lock_drop(&fs->tables.lock);
	out.attr_valid = time / SECOND;
	out.attr_valid_nsec = time % SECOND;
	reply_data(fs->channel, caller, &out, sizeof(out));
}

static void reply_found(struct call *call)
{
	reply_attributes(call->fs, &call->waiter.caller, call->node,
			 &((struct getattr_call *)call)->attributes, 0);
	call_destroy(call, call->worker);
}

static bool reply_last_attributes(struct call *call)
{
	const struct caller *caller = &call->waiter.caller;
	struct wire_attributes attributes;
	uint64_t age;
	bool known;

	if (!call->node->parent) {
		reply_attributes(call->fs, caller, call->node, NULL, 0);
		return true;
	}
	lock_take(&call->fs->tables.lock);
	known = outage_attributes(call->fs, caller, call->node, &attributes, &age);
	lock_drop(&call->fs->tables.lock);
	if (known)
		reply_attributes(call->fs, caller, call->node, &attributes, age);
	return known;
}

/* Keeps the attributes of an open file, or recalls them if the server has lost it. */
static int remember(struct fs *fs, struct node *node, struct wire_attributes *attributes, int error)
{
	struct open_node *open;

	lock_take(open_lock(fs, node));
	open = S_ISREG(node->type) ? node_local(&fs->tables, node)->open : NULL;
	if (open && !error) {
		open->attributes = *attributes;
	} else if (open && error == -ESTALE && open->attributes.mode) {
		*attributes = open->attributes;
		attributes->size = node->size;
		error = 0;
	}
	lock_drop(open_lock(fs, node));
	return error;
}

static void found_attributes(struct call *call)
{
	struct wire_attributes *attributes = &((struct getattr_call *)call)->attributes;
	struct fs *fs = call->fs;
	struct node *node = call->node;
	int error;

	*attributes = call->request.reply.attributes;
	error = remember(fs, node, attributes, call->request.error);
	if (!node->parent && (error || !S_ISDIR(attributes->mode))) {
		reply_last_attributes(call);
		call_destroy(call, call->worker);
	} else if (error) {
		access_fail(call, node_parent(&fs->tables, node), error);
	} else if (S_ISREG(node->type)) {
		lock_take(&fs->tables.lock);
		node_note_size(node, attributes->size, call->request.submitted_at);
		/* Or a file that keeps growing would void each reply that lets somebody in. */
		if (access_flag(fs) && attributes->permissions != node->noted_permissions)
			node->confirming_since = clock_now();
		lock_drop(&fs->tables.lock);
		resize_start(call, attributes->size, reply_found);
	} else {
		lock_take(&fs->tables.lock);
		recall_note(fs, node, attributes, call->waiter.caller.arrived_at);
		if (!node->parent)
			fs->estate->attributes_above_root = call->request.reply.path_attributes;
		lock_drop(&fs->tables.lock);
		reply_found(call);
	}
}

static bool reply_recalled(struct fs *fs, const struct caller *caller, struct node *node)
{
	struct wire_attributes attributes;
	uint64_t seen_at;
	bool recalled;

	lock_take(&fs->tables.lock);
	recalled = recall_attributes(fs, caller, node, &attributes, &seen_at);
	lock_drop(&fs->tables.lock);
	if (recalled)
		reply_attributes(fs, caller, node, &attributes,
				 age_at(seen_at, caller->arrived_at));
	return recalled;
}

void fs_getattr(struct fs_worker *worker, const struct caller *caller, struct node *node)
{
	struct call *call;

	if (S_ISDIR(node->type) && reply_recalled(worker->fs, caller, node))
		return;
	call = call_create(worker, caller, sizeof(struct getattr_call), node, NULL);
	if (!call || (S_ISDIR(node->type) &&
		      outage_answers(call, node_number(node), WIRE_LOOKUP, reply_last_attributes)))
		return;
	call->request = request_about(node, WIRE_LOOKUP, call->path);
	call->request.flags |= node->opens ? WIRE_HELD : 0; /* for fstat() after a rename */
	call->request.flags |= node->parent ? 0 : walk_flag(worker->fs);
	call_send(call, found_attributes);
}
