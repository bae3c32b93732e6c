/* The directory to mount on, where a client that crashed may have left its mount. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "proto/base/log.h"

/* Whether @source can be mounted on @directory, whose canonical path goes to @real. */
int mount_point_check(const char *directory, const char *source, char real[PATH_MAX],
		      struct failure *failure);

/* The device number of what is mounted there, without a request to it; 0 sets errno. */
dev_t mount_point_device(const char *directory);
/* The file that aborts the connection of a FUSE mount when it is written to, or -1. */
int mount_point_open_abort(dev_t device);

/* Takes the mount off @real at once. It lives on for those who have something of it open. */
bool mount_point_detach(const char *real);

/* Detaches a dead mount of ours. Call it last: an error is better to see than an empty folder. */
int mount_point_clear(const char *real, struct failure *failure);
