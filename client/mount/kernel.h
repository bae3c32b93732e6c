/* The mount as the kernel sees it: the mount point, the FUSE session and what INIT agrees on. */
#pragma once

#include "client/mount/mount.h"

/* Gives the absolute path of a mount point, or says what is wrong with it. */
int kernel_check_directory(const char *directory, char real[PATH_MAX], struct failure *failure);

/* Mounts and answers INIT. Unmount even if this fails. */
int kernel_mount(struct mount *mount, const char *directory, struct failure *failure);
void kernel_unmount(struct mount *mount);
