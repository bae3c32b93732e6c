/* How many of each thing the server allows itself. Pure policy. */
#pragma once

#include "proto/base/macros.h"

struct limits {
	unsigned connections, cursors, pool_threads;
	unsigned descriptors; /* for open files and connections together */
};

/* For a process that may have so many @files open, and so much @memory. */
struct limits limits_choose(unsigned files, size_t memory);
