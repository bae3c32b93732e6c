/* What a mount finds out about its machine, and its memory on the machine's NUMA nodes. */
#pragma once

#include "client/cache/sizing.h"
#include "client/remote/queue.h"
#include "proto/base/arena.h"

/* The rails are those on which @queue is connected. */
void host_survey(struct host *host, struct queue *queue);

/* The page cache that this process can fill, in bytes. It may block. */
uint64_t host_room_for_pages(void);

/* As arena_create(), but spread evenly over the nodes whose bits are in @nodes. */
int host_create_arena(struct arena *arena, size_t size, uint64_t nodes);
