/*
 * Which core each worker has, and which worker gets a connection. Pure policy: no I/O or locks.
 *
 * NUMA nodes share the workers by the speed of their NICs that carry clients. Which those are shows
 * only when clients come, so a worker without a connection moves to a node that is owed one.
 */
#pragma once

#include "proto/base/nic.h"
#include "server/settings.h"

#define SEATING_NODES 64

struct seat {
	int cpu, node;
};

struct seating {
	/* The owner sets these two, and zeroes the rest. */
	cpu_set_t allowed; /* cores that workers may be given; with none, no worker moves */
	int (*node_of)(int cpu);

	struct seat seats[WORKERS_MAX];
	unsigned count;
	unsigned speeds[SEATING_NODES]; /* Mb/s of the NICs that have a share */
};

/* Gives the node of @nic a share, unless that is down or virtual. */
void seating_count_nic(struct seating *seating, struct nic nic);
/* From now on only NICs that bring a connection have a share. */
void seating_forget_nics(struct seating *seating);

/* The best core for one more worker. A far core is better than a shared one. */
int seating_next_core(const struct seating *seating);
void seating_add(struct seating *seating, int cpu);

/*
 * The worker for a connection by a NIC on @node, given how many @connections each has. Its seat may
 * have changed.
 */
unsigned seating_choose(struct seating *seating, int node, unsigned speed,
			const unsigned *connections);
