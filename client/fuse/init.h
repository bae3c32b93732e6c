/* The mount as the kernel sees it: the mount itself, and what INIT agrees on. */
#pragma once

#include "client/fuse/holdings.h"

/* Mounts, answers INIT and completes the holdings. Unmount those even if this fails. */
int kernel_mount(struct holdings *holdings, struct fs *fs, struct failure *failure);
/* Only root may. Others keep the kernel's 128 KiB. */
void kernel_set_readahead(const struct fs *fs, dev_t device);
