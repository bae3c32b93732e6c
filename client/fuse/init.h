/* The mount as the kernel sees it: the mount point, the FUSE session and what INIT agrees on. */
#pragma once

#include "client/fuse/mount.h"

/* Mounts and answers INIT. Unmount even if this fails. */
int kernel_mount(struct mount *mount, const char *directory, struct failure *failure);
void kernel_unmount(struct mount *mount);
