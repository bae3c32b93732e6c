/*
 * GETXATTR and LISTXATTR. A node knows whether its file has any, so most are answered at once; the
 * others are fetched all together, and kept with the node while its version holds. The kernel asks
 * for the ACL at nearly each check of permissions, and takes ENOSYS as leave never to check one
 * again.
 */
#include <errno.h>
#include <stdlib.h>

#include "client/fs/access.h"
#include "client/fs/operations.h"
#include "client/fs/recall.h"
#include "client/fs/report.h"

#define KEPT_MAX (8 * KIB)
#define TRUSTED "trusted."

struct xattrs {
	size_t size;
	char records[];
};

struct xattr_call {
	struct call call;
	size_t room;
	char name[WIRE_NAME_MAX + 1]; /* empty to list */
};

static bool is_acl(const char *name)
{
	return !strncmp(name, "system.", strlen("system."));
}

/* With mode=, the server's ACLs have no say. */
static bool is_shown(const struct fs *fs, const char *name, size_t length)
{
	return wire_xattr_served(name, length) &&
	       (!is_acl(name) || fs->options->mode == SETTING_UNSET);
}

/* A @room of 0 asks for the size. */
static void reply_value(struct fs *fs, const struct caller *caller, size_t room, const void *value,
			size_t size)
{
	if (!room)
		reply_data(fs->channel, caller, &(struct fuse_getxattr_out){ size },
			   sizeof(struct fuse_getxattr_out));
	else if (size > room)
		reply_error(fs->channel, caller, -ERANGE);
	else
		reply_data(fs->channel, caller, value, size);
}

/* The kernel guards the values of trusted.*, but leaves their names to us. */
static void answer(struct fs *fs, const struct caller *caller, const char *name, size_t room,
		   const char *records, size_t size)
{
	char *names = *name ? NULL : malloc(size + 1), *end = names;
	bool for_root = !*name && size && !caller_user(caller);
	struct wire_xattr xattr;
	int length = 0;

	for (; size && (length = wire_decode_xattr(records, size, &xattr)) > 0; size -= length) {
		records += length;
		if (!names && xattr.name_length == strlen(name) &&
		    !memcmp(xattr.name, name, xattr.name_length)) {
			reply_value(fs, caller, room, xattr.value, xattr.value_length);
			return;
		}
		if (names && is_shown(fs, xattr.name, xattr.name_length) &&
		    (for_root || strncmp(xattr.name, TRUSTED, strlen(TRUSTED)) != 0))
			end = mempcpy(mempcpy(end, xattr.name, xattr.name_length), "", 1);
	}
	if (names && length >= 0)
		reply_value(fs, caller, room, names, end - names);
	else
		reply_error(fs->channel, caller, length < 0 ? -EIO : *name ? -ENODATA : -ENOMEM);
	free(names);
}

static void keep(struct fs *fs, struct call *call)
{
	struct node_local *local = node_local(&fs->tables, call->node);
	size_t size = call->request.received;

	lock_take(&fs->tables.lock);
	node_note(&fs->tables, call->node, &call->request.reply.attributes,
		  call->waiter.caller.arrived_at);
	if (call->waiter.caller.arrived_at > call->node->expired_at && !local->xattrs &&
	    size <= KEPT_MAX &&
	    (local->xattrs = table_allocate(&fs->tables.nodes, sizeof(*local->xattrs) + size))) {
		local->xattrs->size = size;
		memcpy(local->xattrs->records, call->request.buffer, size);
	}
	lock_drop(&fs->tables.lock);
}

static void fetched(struct call *base)
{
	struct xattr_call *call = (struct xattr_call *)base;
	struct fs *fs = base->fs;
	int error = base->request.error;

	if (error) {
		access_fail(base, node_parent(&fs->tables, base->node),
			    error == -ENAMETOOLONG ? -E2BIG : error);
		return;
	}
	keep(fs, base);
	answer(fs, &base->waiter.caller, call->name, call->room, base->request.buffer,
	       base->request.received);
	call_destroy(base, base->worker);
}

/* Returns how much it copied to @records, or -1 if they have to be fetched. */
static ssize_t recall(struct fs *fs, const struct node *node, const char *name, char *records,
		      uint64_t now)
{
	const struct xattrs *kept;
	ssize_t size = 0;

	lock_take(&fs->tables.lock);
	kept = node_local(&fs->tables, node)->xattrs;
	/* Before it asks for an ACL the kernel refreshes the node, but not so for the others. */
	if (!is_acl(name) && !trust_time(fs, age_at(node->noted_at, now)))
		size = -1;
	else if (is_acl(name) ? node->has_acl : node->has_xattrs)
		size = kept ? (char *)mempcpy(records, kept->records, kept->size) - records : -1;
	lock_drop(&fs->tables.lock);
	return size;
}

void fs_getxattr(struct fs_worker *worker, const struct caller *caller, struct node *node,
		 const char *name, size_t size)
{
	struct fs *fs = worker->fs;
	struct xattr_call *call;
	char records[KEPT_MAX];
	ssize_t known;

	if (name && !strcmp(name, REPORT_TOKEN)) {
		reply_value(fs, caller, size, fs->estate->token, sizeof(fs->estate->token));
		return;
	}
	/* EOPNOTSUPP ends the questions of ls, but would fail the kernel's check of an ACL. */
	if (name && !is_shown(fs, name, strlen(name))) {
		reply_error(fs->channel, caller, is_acl(name) ? -ENODATA : -EOPNOTSUPP);
		return;
	}
	name = name ?: "";
	known = recall(fs, node, name, records, caller->arrived_at);
	if (known >= 0) {
		answer(fs, caller, name, size, records, known);
	} else if ((call = call_create(worker, caller, sizeof(*call), node, NULL))) {
		call->room = size;
		strncpy(call->name, name, WIRE_NAME_MAX);
		call->call.request = request_about(node, WIRE_XATTRS, call->call.path);
		call->call.request.flags |= node->opens ? WIRE_HELD : 0;
		call->call.request.length = SLOT_SIZE;
		call_send(&call->call, fetched);
	}
}
