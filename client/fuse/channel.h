/* /dev/fuse, in both directions. Only the mounting goes through libfuse. */
#pragma once

#include "client/fs/state.h"

/* The kernel wants room for the largest write, although it sends none. */
#define REQUEST_BUFFER_SIZE (SLOT_SIZE + 8 * KIB)

struct device {
	struct channel channel;
	int fd;
};

void device_init(struct device *device);
/* Hands one request of the kernel, which came at @now, to its operation. */
void channel_dispatch(struct fs_worker *worker, const struct fuse_in_header *request, uint64_t now);
