/* Fits the workers to the machine: its cores, its NICs and its memlock limit. */
#include "server/placement.h"

#include <errno.h>
#include <numa.h>
#include <unistd.h>

#include "proto/base/cpus.h"
#include "server/worker.h"

#define DEFAULT_WORKER_MEMORY (128 * MIB)
#define DEFAULT_WORKERS_MAX 8
#define NICS_MAX 64

/* Pinned beside the arenas: each worker's ring, and the queues of some RDMA connections. */
#define PINNED_RESERVE (2 * MIB)
/* The ring of a server that has just ended counts against the limit for a moment longer. */
#define RELEASE_WAIT (500 * MILLISECOND)
#define RELEASE_POLL_MICROSECONDS 20000

struct plan {
	const struct listener *rdma_listeners[LISTENERS_MAX];
	unsigned rdma_listener_count;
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
	/* Twice a client's part, since a server needs no page cache. */
	size_t memory = settings->memory ?: 2 * memory_for_buffers(memory_limit());

	for (unsigned i = 0; i < server->listener_count; i++) {
		const struct server_listener *entry = &server->listeners[i];

		if (entry->open && entry->listener.kind == LINK_RDMA)
			plan->rdma_listeners[plan->rdma_listener_count++] = &entry->listener;
	}
	plan->devices = link_rdma_devices(plan->rdma_listeners, plan->rdma_listener_count);
	plan->workers = settings->workers ?: (unsigned)CPU_COUNT(&settings->cpus);
	if (!plan->workers) {
		plan->workers = MIN(MAX(cpus_usable() / 2, 1), DEFAULT_WORKERS_MAX);
		while (plan->workers > 1 && pinned_by(plan, 16 * MIB) > limit)
			plan->workers--;
	}
	plan->workers = MIN(plan->workers, WORKERS_MAX);
	if (!settings->workers)
		plan->workers = MIN(plan->workers, memory / HUGE_PAGE_SIZE);

	plan->slice = round_down(memory / plan->workers, HUGE_PAGE_SIZE);
	if (!plan->slice)
		return fail(failure, -EINVAL, "%u workers need --memory %uM at the least",
			    plan->workers, 2 * plan->workers);
	if (!settings->memory && plan->slice < DEFAULT_WORKER_MEMORY)
		log_line("memory is short here, so the buffers take %zu MiB, not %zu; --memory "
			 "overrides that",
			 plan->workers * plan->slice / MIB,
			 plan->workers * DEFAULT_WORKER_MEMORY / MIB);
	else if (!settings->memory)
		plan->slice = DEFAULT_WORKER_MEMORY;
	/* Some of the devices may never bring a client, so they must not stop the start. */
	if (plan->devices > 1 && pinned_by(plan, HUGE_PAGE_SIZE) > limit) {
		plan->devices = 1;
		plan->rdma_listener_count = 0;
	}
	return 0;
}

static int node_of(int cpu)
{
	return numa_available() < 0 ? NUMA_NODE_ANY : numa_node_of_cpu(cpu);
}

static void seat_workers(struct server *server, unsigned count)
{
	const cpu_set_t *chosen = &server->settings->cpus;
	struct seating *seating = &server->seating;
	union address addresses[LISTENERS_MAX];
	struct nic nics[NICS_MAX];
	bool everywhere = false;

	for (unsigned i = 0; i < server->listener_count; i++) {
		addresses[i] = server->listeners[i].address;
		everywhere |= address_is_wildcard(&addresses[i]);
	}
	for (unsigned i = nics_of_addresses(addresses, server->listener_count, nics, NICS_MAX);
	     i--;)
		seating_count_nic(seating, nics[i]);
	seating->node_of = node_of;
	if (!CPU_COUNT(chosen))
		sched_getaffinity(0, sizeof(seating->allowed), &seating->allowed);
	for (unsigned i = 0; i < count; i++)
		seating_add(seating,
			    CPU_COUNT(chosen) ? cpus_pick(chosen, i) : seating_next_core(seating));
	/* A NIC that was named will have clients. Of the others, that was only a first guess. */
	if (everywhere)
		seating_forget_nics(seating);
}

static int create_workers(struct server *server, const struct plan *plan, struct failure *failure)
{
	int error = 0;

	for (unsigned i = 0; i < plan->workers && !error; i++) {
		struct worker_plan own = {
			.index = i,
			.seat = server->seating.seats[i],
			.memory = plan->slice,
			.file_limit =
				MIN(MAX(server->limits.descriptors / (6 * plan->workers), 1), 256),
		};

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
	seat_workers(server, plan.workers);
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
	if (!error && plan.devices)
		link_memory_prepare(server->memory, plan.rdma_listeners, plan.rdma_listener_count);

	for (unsigned i = 0; i < server->worker_count && !error; i++)
		error = worker_start(server->workers[i], failure);
	return error;
}

void placement_assign(struct server *server, struct link *link)
{
	unsigned connections[WORKERS_MAX], chosen;

	for (unsigned i = 0; i < server->worker_count; i++)
		connections[i] = server->workers[i]->connections;
	chosen = seating_choose(&server->seating, link->numa_node, link->speed, connections);
	worker_adopt(server->workers[chosen], link, server->seating.seats[chosen]);
}
