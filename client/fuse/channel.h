/* /dev/fuse, in both directions. Only the mounting goes through libfuse. */
#pragma once

#include "client/fuse/holdings.h"

/*
 * The connection lives while any of its descriptors is open, and closing one for the last time
 * fails the requests that were read from it. So all stay among the holdings until the unmount.
 */
struct device {
	struct channel channel;
	const int *fds;
	struct journal journal;
};

void device_init(struct device *device, struct journal_file *journal);
void device_attach(struct device *device, const struct holdings *holdings);
/* Whatever is sent from now on is dropped. */
void device_close(struct device *device);
/* Hands one request of the kernel to its operation. */
void channel_dispatch(struct fs_worker *worker, const struct fuse_in_header *request,
		      const struct caller *caller);
