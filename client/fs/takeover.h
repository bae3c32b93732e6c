/* Takes over a file system whose process has ended, at whatever instruction. */
#pragma once

#include "client/fs/state.h"

/*
 * After fs_prepare(), and before the workers run. An OPEN that is @unanswered will come again, so
 * what it has made goes.
 */
int takeover_begin(struct fs *fs, const struct table_files *files,
		   bool (*unanswered)(const struct handle *handle, void *context), void *context);
/* Once no thread of an earlier process is left, on the loop of @home. */
void takeover_end(struct fs *fs, struct loop *home);
