/* The mount as the kernel sees it: the mount itself, and what INIT agrees on. */
#pragma once

#include "client/fuse/channel.h"

struct fuse_session;

/* Mounts, opens @device and answers INIT. Unmount even if this fails. */
int kernel_mount(struct fuse_session **session, struct device *device, struct fs *fs,
		 const char *directory, struct failure *failure);
void kernel_unmount(struct fuse_session *session, struct device *device);
