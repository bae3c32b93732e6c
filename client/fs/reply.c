/* Frames replies and notifications. */
#include "client/fs/reply.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define NOTIFY_PRUNE 9 /* older headers lack it */

uid_t caller_user(const struct caller *caller)
{
	struct stat status;
	char path[32];

	if (caller->user != USER_UNKNOWN || !caller->thread)
		return caller->user;
	snprintf(path, sizeof(path), "/proc/%d", caller->thread);
	return stat(path, &status) ? USER_UNKNOWN : status.st_uid;
}

/* A notification has no unique, and its code in the place of the error. */
static const struct caller nobody;

static int frame(struct channel *channel, const struct caller *caller, int error,
		 const struct iovec *parts, unsigned count)
{
	struct fuse_out_header header = { sizeof(header), error, caller->unique };
	struct iovec message[1 + REPLY_PARTS_MAX] = { { &header, sizeof(header) } };
	int result;

	for (unsigned i = 0; i < count; i++) {
		message[1 + i] = parts[i];
		header.len += parts[i].iov_len;
	}
	result = channel->send(channel, caller->descriptor, message, 1 + (int)count);
	if (caller->place)
		channel->answered(channel, caller->place);
	return result;
}

void reply_parts(struct channel *channel, const struct caller *caller, const struct iovec *parts,
		 unsigned count)
{
	frame(channel, caller, 0, parts, count);
}

void reply_data(struct channel *channel, const struct caller *caller, const void *data, size_t size)
{
	frame(channel, caller, 0, &(struct iovec){ (void *)data, size }, 1);
}

void reply_error(struct channel *channel, const struct caller *caller, int error)
{
	frame(channel, caller, error, NULL, 0);
}

/* fuse_dev_do_write() takes this for the answer to an INTERRUPT: EINVAL if there was none. */
bool reply_is_awaited(struct channel *channel, const struct caller *caller)
{
	const struct caller interrupt = { caller->unique | 1, .descriptor = caller->descriptor };

	return frame(channel, &interrupt, -EAGAIN, NULL, 0) != -ENOENT;
}

/* fuse_dev_do_write() finds the interrupted request only on its own descriptor, unknown to us. */
void reply_interrupt_later(struct channel *channel, const struct caller *caller)
{
	struct caller each = *caller;

	for (each.descriptor = 0; each.descriptor < channel->descriptors; each.descriptor++) {
		if (!frame(channel, &each, -EAGAIN, NULL, 0))
			break;
	}
}

void notify_drop_pages(struct channel *channel, uint64_t node, uint64_t from)
{
	struct fuse_notify_inval_inode_out out = { node, (int64_t)from };

	frame(channel, &nobody, FUSE_NOTIFY_INVAL_INODE, &(struct iovec){ &out, sizeof(out) }, 1);
}

void notify_expire(struct channel *channel, uint64_t node)
{
	notify_drop_pages(channel, node, UINT64_MAX); /* a negative offset leaves the pages */
}

static void invalidate_name(struct channel *channel, uint64_t parent, const char *name,
			    uint32_t flags)
{
	struct fuse_notify_inval_entry_out out = { parent, strlen(name), flags };
	const struct iovec parts[] = { { &out, sizeof(out) }, { (void *)name, out.namelen + 1 } };

	frame(channel, &nobody, FUSE_NOTIFY_INVAL_ENTRY, parts, ARRAY_SIZE(parts));
}

void notify_expire_name(struct channel *channel, uint64_t parent, const char *name)
{
	/* The 1 is FUSE_EXPIRE_ONLY. Before Linux 6.2 that is padding, and the name is dropped. */
	invalidate_name(channel, parent, name, 1);
}

void notify_drop_name(struct channel *channel, uint64_t parent, const char *name)
{
	invalidate_name(channel, parent, name, 0);
}

int notify_prune(struct channel *channel, const uint64_t *nodes, unsigned count)
{
	uint32_t out[4] = { count }; /* struct fuse_notify_prune_out */
	const struct iovec parts[] = { { out, sizeof(out) },
				       { (void *)nodes, count * sizeof(*nodes) } };

	return frame(channel, &nobody, NOTIFY_PRUNE, parts, ARRAY_SIZE(parts));
}

int notify_store(struct channel *channel, uint64_t node, uint64_t offset, const void *data,
		 size_t size)
{
	struct fuse_notify_store_out out = { node, offset, size };
	const struct iovec parts[] = { { &out, sizeof(out) }, { (void *)data, size } };

	return frame(channel, &nobody, FUSE_NOTIFY_STORE, parts, ARRAY_SIZE(parts));
}
