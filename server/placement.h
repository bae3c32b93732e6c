/* How many workers there are, on which cores, and with how much memory. */
#pragma once

#include "server/server.h"

/* Needs the listeners, to know whether NICs must pin the memory too. */
int placement_start_workers(struct server *server, struct failure *failure);

/*
 * The core for worker @index: on each of the @node_count NUMA @nodes of the NICs in turn, from the
 * top down, away from CPU 0 and its interrupts. A far core is better than a shared one.
 * @node_of maps a core to its node.
 */
int placement_core(const cpu_set_t *allowed, const int *nodes, unsigned node_count,
		   int (*node_of)(int cpu), unsigned index);
