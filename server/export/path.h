/*
 * Opens exports and what lies in them, never leaving the export. The result is an O_PATH descriptor
 * or a negative errno. These may block, unless @quick turns that into -EAGAIN.
 */
#pragma once

#include "server/export/catalog.h"

int path_open_export(const struct export *export, bool quick);

/*
 * Follows no symlink; a last name that is one is opened as one. @path may be longer than the kernel
 * takes, and is cut up meanwhile.
 */
int path_open_beneath(int directory, char *path, uint64_t flags, bool quick);

/* Whether @name is in @directory with nothing mounted on it. What is mounted there is not asked. */
bool path_stays_on_mount(int directory, const char *name);
