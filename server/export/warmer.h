/*
 * A file whose inode is not cached costs its open a trip through the pool. Loaders open a
 * directory's files in random order, and in the end all of them, so the warmer gets the kernel to
 * cache their neighbours. It does a bounded amount for each miss, on one thread of the pool.
 */
#pragma once

#include "proto/base/loop.h"
#include "server/export/catalog.h"

/* @home is the main thread's loop, which must turn until the warmer is not busy. */
void warmer_init(struct loop *home);
bool warmer_is_busy(void);

/* The file at @path within @export was not cached. Any thread may call. */
void warmer_missed(struct catalog *catalog, const struct export *export, const char *path);
