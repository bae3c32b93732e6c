/* A file system: the operations, and all that they need but threads and a way to the kernel. */
#pragma once

#include "client/fs/state.h"

/*
 * Connects, finds the root and makes the workers, whose loops the caller then turns. Set the
 * estate, the client, the channel and kernel_judges first. Destroy it even if this fails.
 */
int fs_init(struct fs *fs, struct failure *failure);

/*
 * Its two halves, for a file system that will take over from another. The first sets fs->host,
 * which the caller may do instead. The second touches neither the estate nor the server.
 */
int fs_probe(struct fs *fs, uint64_t deadline, struct failure *failure);
int fs_prepare(struct fs *fs, struct failure *failure);

/* The workers' loops must have stopped, after resizes_finish(). Answers whatever still waits. */
void fs_destroy(struct fs *fs);

void fs_release(struct fs_worker *worker, struct handle *handle);
