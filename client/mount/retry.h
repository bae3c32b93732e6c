/*
 * Opens of files that keep changing. We refuse the open of a changed file with ESTALE, and the
 * kernel looks the path up afresh and tries once more; but only once. So the second try is
 * recognised, by its thread: its lookup opens the file, and as that came after open() began, it is
 * all the check needed.
 */
#pragma once

#include "client/mount/mount.h"

enum attempt {
	ATTEMPT_FIRST,
	ATTEMPT_LOOKED_UP,  /* the second, and its own lookup opened this inode */
	ATTEMPT_SAME_INODE, /* the second, with no path to look up: /proc/PID/fd, or a bind mount */
};

/* Answers an OPEN with ESTALE. */
void retry_refuse(struct mount *mount, fuse_req_t request, const struct inode *inode);

/* For LOOKUP: whether it belongs to a second try, and then what it opened, if anything. */
bool retry_in_progress(struct mount *mount, fuse_req_t request);
void retry_found(struct mount *mount, fuse_req_t request, const struct inode *opened);
void retry_cancel(struct mount *mount, fuse_req_t request);

/* For OPEN. Ends the second try. */
enum attempt retry_take(struct mount *mount, fuse_req_t request, const struct inode *inode);
