/* Turns the kernel's numbers into nodes and handles, and its requests into operations. */
#include "client/fuse/channel.h"

#include <errno.h>

#include "client/fs/fs.h"
#include "client/fs/operations.h"

/* A reply precedes the requests that follow from it, which TSan misses on inherited descriptors. */
#define SEND_TO_KERNEL(channel)
#define HEAR_FROM_KERNEL(channel)
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#undef SEND_TO_KERNEL
#undef HEAR_FROM_KERNEL
#define SEND_TO_KERNEL __tsan_release
#define HEAR_FROM_KERNEL __tsan_acquire
#endif
#endif

static int write_message(struct channel *channel, unsigned descriptor, const struct iovec *parts,
			 int count)
{
	const struct device *device = container_of(channel, struct device, channel);

	if (descriptor >= channel->descriptors)
		return -ENOTCONN;
	SEND_TO_KERNEL(channel);
	return writev(device->fds[descriptor], parts, count) < 0 ? -errno : 0;
}

static void answered(struct channel *channel, unsigned place)
{
	journal_answered(&container_of(channel, struct device, channel)->journal, place);
}

void device_init(struct device *device, struct journal_file *journal)
{
	*device = (struct device){ { write_message, answered }, .journal.file = journal };
}

void device_attach(struct device *device, const struct holdings *holdings)
{
	device->fds = &holdings->fds[HOLDING_DEVICE];
	device->channel.descriptors = holdings->count - HOLDING_DEVICE;
}

void device_close(struct device *device)
{
	device->channel.descriptors = 0;
}

static void forget(struct tables *tables, const struct fuse_forget_one *nodes, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		node_forget(tables, node_find(tables, nodes[i].nodeid), nodes[i].nlookup);
}

/* Each of these starts with the number of its handle. */
static struct handle *handle_in(const struct fs *fs, const void *body)
{
	return table_find(&fs->tables.handles, *(const uint64_t *)body);
}

void channel_dispatch(struct fs_worker *worker, const struct fuse_in_header *request,
		      const struct caller *caller)
{
	struct fs *fs = worker->fs;
	const void *body = request + 1;
	const struct fuse_batch_forget_in *batch = body;
	const struct fuse_getxattr_in *xattr = body;
	const struct fuse_open_in *open = body;
	struct node *node;

	HEAR_FROM_KERNEL(fs->channel);
	node = node_find(&fs->tables, request->nodeid);
	counter_add(&worker->fetcher.meter.fuse_requests, 1);
	switch (request->opcode) {
	case FUSE_LOOKUP:
		return fs_lookup(worker, caller, node, body);
	case FUSE_FORGET:
		return node_forget(&fs->tables, node,
				   ((const struct fuse_forget_in *)body)->nlookup);
	case FUSE_BATCH_FORGET:
		return forget(&fs->tables, (const void *)(batch + 1), batch->count);
	case FUSE_GETATTR:
		return fs_getattr(worker, caller, node);
	case FUSE_READLINK:
		return fs_readlink(worker, caller, node);
	case FUSE_STATFS:
		return fs_statfs(worker, caller, node);
	case FUSE_GETXATTR:
		return fs_getxattr(worker, caller, node, (const char *)(xattr + 1), xattr->size);
	case FUSE_LISTXATTR:
		return fs_getxattr(worker, caller, node, NULL, xattr->size);
	case FUSE_OPEN:
		return fs_open(worker, caller, node, open->flags);
	case FUSE_READ:
		return fs_read(worker, caller, handle_in(fs, body), body);
	case FUSE_LSEEK:
		return fs_lseek(worker, caller, node, body);
	case FUSE_OPENDIR:
		return fs_opendir(worker, caller, node, open->flags);
	case FUSE_READDIRPLUS:
		return fs_readdirplus(worker, caller, handle_in(fs, body), body);
	case FUSE_IOCTL:
		return fs_ioctl(worker, caller, handle_in(fs, body), body);
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
		if (handle_in(fs, body)) /* or a predecessor has got this far */
			fs_release(worker, handle_in(fs, body));
		return reply_error(fs->channel, caller, 0);
	case FUSE_INTERRUPT:
		if (!watchdog_interrupt(&fs->watchdog,
					((const struct fuse_interrupt_in *)body)->unique))
			reply_interrupt_later(fs->channel, caller);
		return;
	default:
		return reply_error(fs->channel, caller, -ENOSYS);
	}
}
