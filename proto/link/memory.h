/*
 * The regions that payloads may come from or go to. They are registered once with each RDMA device
 * that a link uses, in a protection domain that only the links of this memory share.
 * Any thread may call; links on several threads may share one memory.
 */
#pragma once

#include "proto/base/log.h"

#define LINK_REGIONS_MAX 256

struct link_memory;
struct listener;

/* Pinned memory that one RDMA link with this window needs for its queues. */
size_t link_pinned_size(unsigned window);

/* Only with @peer_writes does the peer get any access, and then only to write. */
struct link_memory *link_memory_create(bool peer_writes);
/* All its links must be closed. */
void link_memory_destroy(struct link_memory *memory);

/* Returns the region's number. */
int link_memory_add(struct link_memory *memory, void *base, size_t size, struct failure *failure);
/* No request may be using the region. */
void link_memory_remove(struct link_memory *memory, int region);

/* How many RDMA devices with an active port can bring a link to one of these RDMA listeners. */
unsigned link_rdma_devices(const struct listener *const *listeners, unsigned count);
/* Registers with those now, not on a loop. One that refuses is tried again at its first link. */
void link_memory_prepare(struct link_memory *memory, const struct listener *const *listeners,
			 unsigned count);

/*
 * Call this on the main thread before another may come upon a new device. It opens none.
 * librdmacm 44 sorts devices by the difference of their addresses, cut to an int (dev_cmp()). If
 * they lie in the heaps of different threads, the removal of one makes it drop the rest for good.
 */
void link_notice_devices(void);
