/*
 * Whether an export is there. One that is away, as a dead drive or a mount point with nothing on it
 * is, must look neither empty nor deleted. Any thread may call.
 */
#pragma once

#include "server/export/catalog.h"

/* The innermost mount point in fstab that @path lies on, allocated; NULL if that is the root. */
char *presence_mount_point(const char *path);

/* Takes what opening the export's path gave, and passes it on, or -EIO if the export is away. */
int presence_check(const struct export *export, int fd);
/* Logs it if the export is away. May block. */
void presence_report(const struct export *export);
