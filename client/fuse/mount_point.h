/* The directory to mount on, where a client that crashed may have left its mount. */
#pragma once

#include <limits.h>

#include "proto/base/log.h"

/* Whether @source can be mounted on @directory, whose canonical path goes to @real. */
int mount_point_check(const char *directory, const char *source, char real[PATH_MAX],
		      struct failure *failure);

/* Takes the mount off @real at once. It lives on for those who have something of it open. */
bool mount_point_detach(const char *real);

/* Detaches a dead mount of ours. Call it last: an error is better to see than an empty folder. */
int mount_point_clear(const char *real, struct failure *failure);
