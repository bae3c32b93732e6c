/* Fits the workers to the machine: its cores, its NICs and its memlock limit. */
#include "server/placement.h"

#include <errno.h>
#include <numa.h>
#include <unistd.h>

#include "proto/base/cpus.h"
#include "server/worker.h"

#define DEFAULT_WORKER_MEMORY (128 * MIB)
#define DEFAULT_WORKERS_MAX 8
#define DEVICES_MAX 32

/* Pinned beside the arenas: each worker's ring, and the queues of some RDMA connections. */
#define PINNED_RESERVE (2 * MIB)
/* The ring of a server that has just ended counts against the limit for a moment longer. */
#define RELEASE_WAIT (500 * MILLISECOND)
#define RELEASE_POLL_MICROSECONDS 20000

/* The highest of the cores on @node, or of all if none is there. */
static int best_core(const cpu_set_t *cores, int node, int (*node_of)(int cpu))
{
	for (int cpu = CPU_SETSIZE - 1; cpu >= 0; cpu--) {
		if (CPU_ISSET(cpu, cores) && node_of(cpu) == node)
			return cpu;
	}
	return cpus_pick(cores, CPU_COUNT(cores) - 1);
}

int placement_core(const cpu_set_t *allowed, const int *nodes, unsigned node_count,
		   int (*node_of)(int cpu), unsigned index)
{
	cpu_set_t unused = *allowed;
	int core = 0;

	for (unsigned i = 0; i <= index; i++) {
		if (!CPU_COUNT(&unused))
			unused = *allowed;
		core = best_core(&unused, node_count ? nodes[i % node_count] : NUMA_NODE_ANY,
				 node_of);
		CPU_CLR(core, &unused);
	}
	return core;
}

static bool listens_over_rdma(const struct server *server)
{
	for (unsigned i = 0; i < server->listener_count; i++) {
		if (server->listeners[i].open && server->listeners[i].listener.kind == LINK_RDMA)
			return true;
	}
	return false;
}

struct plan {
	int nodes[DEVICES_MAX];
	unsigned devices, workers;
	size_t slice; /* of memory, for each worker */
};

/* The ring and each NIC count the same pages against the limit again. */
static size_t pinned_by(const struct plan *plan, size_t slice)
{
	return PINNED_RESERVE + plan->workers * slice * (1 + plan->devices);
}

static int refuse_memlock(const struct plan *plan, size_t wanted, struct failure *failure)
{
	return fail(failure, -ENOMEM,
		    "the memlock limit of %zu KiB is too low; raise it (ulimit -l, LimitMEMLOCK=) "
		    "to %zu KiB, or to %zu KiB at the least",
		    memlock_limit() / KIB, pinned_by(plan, wanted) / KIB,
		    pinned_by(plan, HUGE_PAGE_SIZE) / KIB);
}

static int make_plan(const struct server *server, struct plan *plan, struct failure *failure)
{
	const struct settings *settings = server->settings;
	size_t limit = memlock_limit();

	plan->devices = listens_over_rdma(server) ? link_rdma_devices(plan->nodes, DEVICES_MAX) : 0;
	plan->workers = settings->workers ?: (unsigned)CPU_COUNT(&settings->cpus);
	if (!plan->workers) {
		plan->workers =
			MIN(MAX(cpus_usable() / 2, 1), MAX(DEFAULT_WORKERS_MAX, plan->devices));
		while (plan->workers > 1 && pinned_by(plan, 16 * MIB) > limit)
			plan->workers--;
	}
	plan->workers = MIN(plan->workers, WORKERS_MAX);
	if (settings->memory && !settings->workers)
		plan->workers = MIN(plan->workers, settings->memory / HUGE_PAGE_SIZE);

	plan->slice = settings->memory
			      ? round_down(settings->memory / plan->workers, HUGE_PAGE_SIZE)
			      : DEFAULT_WORKER_MEMORY;
	if (!plan->slice)
		return fail(failure, -EINVAL, "%u workers need --memory %uM at the least",
			    plan->workers, 2 * plan->workers);
	return 0;
}

static int create_workers(struct server *server, const struct plan *plan, struct failure *failure)
{
	const cpu_set_t *chosen = &server->settings->cpus;
	cpu_set_t allowed;
	int error = 0;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (unsigned i = 0; i < plan->workers && !error; i++) {
		struct worker_plan own = {
			.index = i,
			.cpu = CPU_COUNT(chosen)
				       ? cpus_pick(chosen, i)
				       : placement_core(&allowed, plan->nodes, plan->devices,
							numa_node_of_cpu, i),
			.memory = plan->slice,
			.rdma = plan->devices,
			.file_limit =
				MIN(MAX(server->limits.descriptors / (6 * plan->workers), 1), 256),
		};

		own.node = numa_available() < 0 ? NUMA_NODE_ANY : numa_node_of_cpu(own.cpu);
		error = worker_create(&server->workers[i], server, &own, failure);
		server->worker_count += !error;
	}
	while (error && server->worker_count)
		worker_destroy(server->workers[--server->worker_count]);
	return error;
}

int placement_start_workers(struct server *server, struct failure *failure)
{
	uint64_t patient_until = clock_now() + RELEASE_WAIT;
	size_t limit = memlock_limit(), wanted;
	struct plan plan = {};
	int error = make_plan(server, &plan, failure);

	if (error)
		return error;
	wanted = plan.slice;
	while (plan.slice && pinned_by(&plan, plan.slice) > limit)
		plan.slice -= HUGE_PAGE_SIZE;
	/*
	 * The rings of all of a user's processes share one limit, so less may be left than it says.
	 */
	while (plan.slice && (error = create_workers(server, &plan, failure)) == -ENOMEM &&
	       limit != SIZE_MAX) {
		if (clock_now() < patient_until)
			usleep(RELEASE_POLL_MICROSECONDS);
		else
			plan.slice = round_down(plan.slice / 2, HUGE_PAGE_SIZE);
	}
	if (!plan.slice)
		return refuse_memlock(&plan, wanted, failure);
	if (!error && plan.slice < wanted)
		log_line("the memlock limit of %zu KiB leaves %zu MiB of buffers, not %zu; for "
			 "full speed raise it to %zu KiB",
			 limit / KIB, plan.workers * plan.slice / MIB, plan.workers * wanted / MIB,
			 pinned_by(&plan, wanted) / KIB);

	for (unsigned i = 0; i < server->worker_count && !error; i++)
		error = worker_start(server->workers[i], failure);
	return error;
}
