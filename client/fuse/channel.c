/* Turns the kernel's numbers into nodes and handles, and its requests into operations. */
#include "client/fuse/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/fs/fs.h"
#include "client/fs/operations.h"

static int write_message(struct channel *channel, unsigned descriptor, const struct iovec *parts,
			 int count)
{
	const struct device *device = container_of(channel, struct device, channel);

	if (descriptor >= channel->descriptors)
		return -ENOTCONN;
	return writev(device->fds[descriptor], parts, count) < 0 ? -errno : 0;
}

void device_init(struct device *device)
{
	*device = (struct device){ { write_message } };
}

/* A user or a container may have been handed a connection, and be unable to open the device. */
void device_clone(struct device *device, unsigned count)
{
	uint32_t original = device->fds[0];

	while (device->channel.descriptors < count) {
		int fd = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);

		if (fd < 0)
			return;
		if (ioctl(fd, FUSE_DEV_IOC_CLONE, &original)) {
			close(fd);
			return;
		}
		device->fds[device->channel.descriptors++] = fd;
	}
}

void device_close(struct device *device)
{
	for (unsigned i = 1; i < device->channel.descriptors; i++)
		close(device->fds[i]);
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
		      unsigned descriptor, uint64_t now)
{
	const struct caller caller = { request->unique, now, (pid_t)request->pid, request->uid,
				       descriptor };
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
		return node_forget(&fs->tables, node,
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
	case FUSE_INTERRUPT:
		if (!watchdog_interrupt(&fs->watchdog,
					((const struct fuse_interrupt_in *)body)->unique))
			reply_interrupt_later(fs->channel, &caller);
		return;
	default:
		return reply_error(fs->channel, &caller, -ENOSYS);
	}
}
