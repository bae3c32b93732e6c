/* Asks the links, libnuma and the cgroups. Whatever is not known leaves the defaults alone. */
#include "client/cache/host.h"

#include <limits.h>
#include <math.h>
#include <numa.h>
#include <numaif.h>

#include "proto/base/cgroup.h"
#include "proto/base/cpus.h"
#include "proto/base/sysfs.h"

static void find_near_cores(struct host_rail *rail)
{
	struct bitmask *cores;
	cpu_set_t allowed;

	if (rail->node < 0 || !rail->speed || numa_available() < 0 ||
	    sched_getaffinity(0, sizeof(allowed), &allowed))
		return;
	cores = numa_allocate_cpumask();
	if (!numa_node_to_cpus(rail->node, cores)) {
		for (unsigned core = 0; core < CPU_SETSIZE; core++) {
			if (CPU_ISSET(core, &allowed) && numa_bitmask_isbitset(cores, core))
				CPU_SET(core, &rail->near);
		}
	}
	numa_free_cpumask(cores);
}

static bool same_nic(const struct link *one, const struct link *other)
{
	uint8_t hosts[2][16];

	address_pack(&one->local, hosts[0]);
	address_pack(&other->local, hosts[1]);
	return !memcmp(hosts[0], hosts[1], sizeof(hosts[0]));
}

void host_survey(struct host *host, struct queue *queue)
{
	const struct link *links[RAILS_MAX];

	*host = (struct host){ .cores = cpus_usable(),
			       .memory = memory_limit(),
			       .memlock = memlock_limit() };
	for (unsigned i = 0; i < queue->client->route_count; i++) {
		const struct link *link = links[host->rail_count] = queue_link(queue, i);
		struct host_rail *rail = &host->rails[host->rail_count];

		if (!link)
			continue;
		*rail = (struct host_rail){ link->kind, link->speed, link->numa_node };
		for (unsigned earlier = 0; earlier < host->rail_count; earlier++)
			rail->speed = same_nic(link, links[earlier]) ? 0 : rail->speed;
		find_near_cores(rail);
		host->rail_count++;
	}
	/* Those that answered have gone down again; the mount will find them as unknown ones. */
	if (!host->rail_count)
		host->rails[host->rail_count++] = (struct host_rail){ .node = NUMA_NODE_ANY };
}

uint64_t host_room_for_pages(void)
{
	return (uint64_t)fmin((double)sysfs_field("MemAvailable:", "/proc/meminfo") * KIB,
			      cgroup_room_for_pages());
}

int host_create_arena(struct arena *arena, size_t size, uint64_t nodes)
{
	const unsigned long mask[NODES_MAX / LONG_BIT + 1] = { nodes };
	int mode = MPOL_DEFAULT, error;
	bool interleaved;

	if (!(nodes & (nodes - 1)))
		return arena_create(arena, size, nodes ? __builtin_ctzll(nodes) : NUMA_NODE_ANY);
	/* A policy that the user has set stays. */
	interleaved = !get_mempolicy(&mode, NULL, 0, NULL, 0) && mode == MPOL_DEFAULT &&
		      !set_mempolicy(MPOL_INTERLEAVE, mask, NODES_MAX + 1);
	error = arena_create(arena, size, NUMA_NODE_ANY);
	if (interleaved)
		set_mempolicy(MPOL_DEFAULT, NULL, 0);
	return error;
}
