/* /dev/fuse, in both directions. Only the mounting goes through libfuse. */
#pragma once

#include "client/fs/state.h"

/* The kernel wants room for the largest write, although it sends none. */
#define REQUEST_BUFFER_SIZE (SLOT_SIZE + 8 * KIB)

/*
 * The connection lives while any of these is open, and closing one fails the requests that were
 * read from it. So none is closed before the unmount, and whoever keeps the connection needs them
 * all.
 */
struct device {
	struct channel channel;
	int fds[THREADS_MAX]; /* libfuse's, and then its clones */
};

void device_init(struct device *device);
/* Before any worker reads: clones until there are @count descriptors, or no more can be opened. */
void device_clone(struct device *device, unsigned count);
/* Closes the clones, and forgets libfuse's. Whatever is sent from now on is dropped. */
void device_close(struct device *device);
/* Hands one request of the kernel, which came on @descriptor at @now, to its operation. */
void channel_dispatch(struct fs_worker *worker, const struct fuse_in_header *request,
		      unsigned descriptor, uint64_t now);
