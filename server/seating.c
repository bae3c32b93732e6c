/* Shares workers as Sainte-Lague shares seats: in proportion, and rounded to the nearest. */
#include "server/seating.h"

#include <string.h>

#define UNKNOWN_SPEED 10000U

static bool is_known(int node)
{
	return node >= 0 && node < SEATING_NODES;
}

void seating_count_nic(struct seating *seating, struct nic nic)
{
	if (nic.up && !nic.virtual && is_known(nic.numa_node))
		seating->speeds[nic.numa_node] += nic.speed ?: UNKNOWN_SPEED;
}

void seating_forget_nics(struct seating *seating)
{
	memset(seating->speeds, 0, sizeof(seating->speeds));
}

static unsigned workers_on(const struct seating *seating, int node)
{
	unsigned count = 0;

	for (unsigned i = 0; i < seating->count; i++)
		count += seating->seats[i].node == node;
	return count;
}

/* How well @node deserves its last worker, if it had @more than it has. */
static double claim(const struct seating *seating, int node, unsigned more)
{
	return is_known(node) ? seating->speeds[node] / (workers_on(seating, node) + more - 0.5)
			      : 0;
}

/* The allowed cores that no worker has, or with @share those that the fewest have. */
static cpu_set_t vacant_cores(const struct seating *seating, bool share)
{
	cpu_set_t vacant = seating->allowed;

	for (unsigned i = 0; i < seating->count; i++) {
		CPU_CLR(seating->seats[i].cpu, &vacant);
		if (share && !CPU_COUNT(&vacant))
			vacant = seating->allowed;
	}
	return vacant;
}

/* From the top down, away from CPU 0 and its interrupts. */
int seating_next_core(const struct seating *seating)
{
	cpu_set_t vacant = vacant_cores(seating, true);
	double best_claim = -1;
	int best = 0;

	for (int cpu = CPU_SETSIZE - 1; cpu >= 0; cpu--) {
		double own =
			CPU_ISSET(cpu, &vacant) ? claim(seating, seating->node_of(cpu), 1) : -1;

		if (own > best_claim) {
			best_claim = own;
			best = cpu;
		}
	}
	return best;
}

void seating_add(struct seating *seating, int cpu)
{
	seating->seats[seating->count++] = (struct seat){ cpu, seating->node_of(cpu) };
}

static void move(struct seating *seating, struct seat *seat, int node)
{
	cpu_set_t vacant = vacant_cores(seating, false);

	for (int cpu = CPU_SETSIZE - 1; cpu >= 0 && seat->node != node; cpu--) {
		if (CPU_ISSET(cpu, &vacant) && seating->node_of(cpu) == node)
			*seat = (struct seat){ cpu, node };
	}
}

static unsigned least_busy(const struct seating *seating, const unsigned *connections)
{
	unsigned best = 0;

	for (unsigned i = 1; i < seating->count; i++)
		best = connections[i] < connections[best] ? i : best;
	return best;
}

/*
 * A node has the use of its own workers, and of those that it deserves better than their nodes do.
 * One of the latter that is busy, or finds no core here, serves from afar.
 */
unsigned seating_choose(struct seating *seating, int node, unsigned speed,
			const unsigned *connections)
{
	double own_claim, best_claim = 0;
	int best = -1;

	if (!is_known(node))
		return least_busy(seating, connections);
	seating->speeds[node] = MAX(seating->speeds[node], speed ?: UNKNOWN_SPEED);
	own_claim = claim(seating, node, 1);
	for (int i = 0; i < (int)seating->count; i++) {
		int home = seating->seats[i].node;
		double home_claim = home == node ? -1 : claim(seating, home, 0);

		if (home_claim < own_claim &&
		    (best < 0 || connections[i] < connections[best] ||
		     (connections[i] == connections[best] && home_claim < best_claim))) {
			best = i;
			best_claim = home_claim;
		}
	}
	if (best < 0)
		return least_busy(seating, connections);
	if (!connections[best])
		move(seating, &seating->seats[best], node);
	return best;
}
