/* The small text files of /sys and /proc. Paths are given as for printf. */
#pragma once

#include <glob.h>

#include "proto/base/macros.h"

/* Reads a file without its last newline. False if it is missing or empty. */
bool sysfs_text(char *text, size_t size, const char *path_format, ...) PRINTF_LIKE(3);

long long sysfs_number(long long if_missing, const char *path_format, ...) PRINTF_LIKE(2);

/* The number on the line that starts with the word @name, or 0. */
long long sysfs_field(const char *name, const char *path_format, ...) PRINTF_LIKE(2);

/* The paths that match, in order; perhaps none. Free them with globfree(). */
glob_t paths_like(const char *pattern_format, ...) PRINTF_LIKE(1);
