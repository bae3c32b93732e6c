/* A file system: the operations, and all that they need but threads and a way to the kernel. */
#pragma once

#include "client/fs/state.h"

/*
 * Connects, finds the root and makes the workers, whose loops the caller then turns. Set the
 * client, the channel and kernel_judges first. Destroy it even if this fails.
 */
int fs_init(struct fs *fs, struct failure *failure);
/* The workers' loops must have stopped, after resizes_finish(). Answers whatever still waits. */
void fs_destroy(struct fs *fs);

void fs_release(struct fs_worker *worker, struct handle *handle);
