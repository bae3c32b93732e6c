/* Names for descriptors, for the calls that take no O_PATH descriptor. */
#pragma once

#include <stdio.h>

#include "proto/wire.h"

struct fd_path {
	char text[32 + WIRE_NAME_MAX];
};

/* Leads to exactly what @fd stands for, even if that is a symlink; or to @name in it. */
static inline struct fd_path fd_path(int fd, const char *name)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d%s%s", fd, *name ? "/" : "", name);
	return path;
}
