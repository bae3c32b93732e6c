/* The memory that data passes through: made once, in huge pages, and never paged out by us. */
#pragma once

#include "proto/base/macros.h"

#define HUGE_PAGE_SIZE (2 * MIB)
#define NUMA_NODE_ANY (-1)

struct arena {
	char *base;
	size_t size;
};

/*
 * Rounds @size up to whole huge pages and touches them, on NUMA @node if it has room.
 * -ENOMEM also if the cgroup's limit would have the process killed for them.
 */
int arena_create(struct arena *arena, size_t size, int node);
void arena_destroy(struct arena *arena);

/* The machine's memory, or the cgroup's limit if that is less. */
size_t memory_limit(void);
/* The most that buffers take of such a @limit, unless their size is given. */
size_t memory_for_buffers(size_t limit);

/* How much this process may pin: its memlock limit, or SIZE_MAX if none binds it. */
size_t memlock_limit(void);
