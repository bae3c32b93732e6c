/* Turns the kernel's numbers into nodes and handles, and its requests into operations. */
#include "client/fuse/channel.h"

#include <errno.h>

#include "client/fs/fs.h"
#include "client/fs/operations.h"

static int write_message(struct channel *channel, const struct iovec *parts, int count)
{
	return writev(container_of(channel, struct device, channel)->fd, parts, count) < 0 ? -errno
											   : 0;
}

void device_init(struct device *device)
{
	*device = (struct device){ { write_message }, -1 };
}

static void forget(struct tables *tables, const struct fuse_forget_one *nodes, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		node_release(tables, node_find(tables, nodes[i].nodeid), nodes[i].nlookup);
}

/* Each of these starts with the number of its handle. */
static struct handle *handle_in(const struct fs *fs, const void *body)
{
	return table_find(&fs->tables.handles, *(const uint64_t *)body);
}

void channel_dispatch(struct fs_worker *worker, const struct fuse_in_header *request, uint64_t now)
{
	const struct caller caller = { request->unique, now, (pid_t)request->pid, request->uid };
	struct fs *fs = worker->fs;
	struct node *node = node_find(&fs->tables, request->nodeid);
	const void *body = request + 1;
	const struct fuse_batch_forget_in *batch = body;
	const struct fuse_getxattr_in *xattr = body;
	const struct fuse_open_in *open = body;

	counter_add(&worker->fetcher.meter.fuse_requests, 1);
	switch (request->opcode) {
	case FUSE_LOOKUP:
		return fs_lookup(worker, &caller, node, body);
	case FUSE_FORGET:
		return node_release(&fs->tables, node,
				    ((const struct fuse_forget_in *)body)->nlookup);
	case FUSE_BATCH_FORGET:
		return forget(&fs->tables, (const void *)(batch + 1), batch->count);
	case FUSE_GETATTR:
		return fs_getattr(worker, &caller, node);
	case FUSE_READLINK:
		return fs_readlink(worker, &caller, node);
	case FUSE_STATFS:
		return fs_statfs(worker, &caller, node);
	case FUSE_GETXATTR:
		return fs_getxattr(worker, &caller, node, (const char *)(xattr + 1), xattr->size);
	case FUSE_LISTXATTR:
		return fs_getxattr(worker, &caller, node, NULL, xattr->size);
	case FUSE_OPEN:
		return fs_open(worker, &caller, node, open->flags);
	case FUSE_READ:
		return fs_read(worker, &caller, handle_in(fs, body), body);
	case FUSE_LSEEK:
		return fs_lseek(worker, &caller, node, body);
	case FUSE_OPENDIR:
		return fs_opendir(worker, &caller, node, open->flags);
	case FUSE_READDIRPLUS:
		return fs_readdirplus(worker, &caller, handle_in(fs, body), body);
	case FUSE_IOCTL:
		return fs_ioctl(worker, &caller, handle_in(fs, body), body);
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
		fs_release(worker, handle_in(fs, body));
		return reply_error(fs->channel, &caller, 0);
	case FUSE_INTERRUPT: /* after EAGAIN the kernel sends it again, unless it has its answer */
		if (!watchdog_interrupt(&fs->watchdog,
					((const struct fuse_interrupt_in *)body)->unique))
			reply_error(fs->channel, &caller, -EAGAIN);
		return;
	default:
		return reply_error(fs->channel, &caller, -ENOSYS);
	}
}
