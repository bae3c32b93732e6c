/* A child process that aborts the FUSE connection if the mount's process dies. */
#pragma once

#include <sys/types.h>

/* For the main thread, which must outlive it. 0 where the connection cannot be aborted. */
pid_t sentinel_start(const char *directory);
void sentinel_stop(pid_t sentinel);
