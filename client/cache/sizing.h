/*
 * How large a mount is: its depth, memory, threads and their place, from its options, the speed of
 * its rails and the machine. Plain code: host.h finds the facts.
 */
#pragma once

#include "client/remote/client.h"

#define NODES_MAX 64

struct host {
	struct host_rail {
		enum link_kind kind;
		unsigned speed; /* Mb/s; 0 if it is unknown, or an earlier rail has the same NIC */
		int node;
		cpu_set_t near; /* the cores of that node that we may use */
	} rails[RAILS_MAX];     /* those that are up; one at least */
	unsigned rail_count, cores;
	size_t memory, memlock;
};

struct sizing {
	unsigned depth; /* blocks in flight */
	unsigned reads; /* in flight, however small they are */
	size_t memory;
	uint64_t nodes; /* a bit for each NUMA node that the memory lies on; 0 is any */
	unsigned threads;
	cpu_set_t cpus;  /* where the threads may run, unless it is empty */
	unsigned spread; /* over how many threads' connections one stream may go */
	unsigned window; /* of each link */
	unsigned room;   /* for reads on one thread's connections */

	unsigned speed;      /* of the rails together, in Mb/s, if it is high enough to matter */
	const char *held_by; /* the limit that keeps the mount smaller than that asks, or NULL */
	size_t unlimited_memory; /* what a larger machine or cgroup would have got, or 0 */
};

struct sizing sizing_choose(const struct options *options, const struct host *host);

/* How many reads may share a block. The memory may have shrunk since it was chosen. */
unsigned sizing_reads_per_block(const struct sizing *sizing);
