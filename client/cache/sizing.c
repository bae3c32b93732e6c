/* Below FAST the defaults are fixed. Above it they grow with the rails, as far as limits allow. */
#include "client/cache/sizing.h"

#include <assert.h>

#include "proto/base/arena.h"

#define GBIT 1000U
#define FAST (100 * GBIT)

/* The depth covers a round trip to a busy drive. */
#define ROUND_TRIP_MILLISECONDS 4
#define DEPTH_STEP 32
#define MEMORY_PER_DEPTH (2 * WIRE_BLOCK_SIZE)
#define MEMORY_SHARE 8 /* of the machine's or the cgroup's */

#define USUAL_THREADS_MAX 8
/* Each has a connection on each rail, and all take their requests from one queue of the kernel. */
#define FAST_THREADS_MAX 32
#define SPREAD_MAX 8

/* So that over 1,000 are in flight although each worker has a block half used. */
#define READS_PER_BLOCK 20
#define READS_PER_BLOCK_MAX 256
#define USUAL_WINDOW (LINK_WINDOW_MIN + 2 * DEPTH_DEFAULT)
#define WINDOW_FOR_PINGS 8

/* What one worker can copy into the page cache, and what one connection can be sure to carry. */
static const struct {
	unsigned thread, connection;
} speeds[LINK_KINDS] = {
	[LINK_RDMA] = { 25 * GBIT, 100 * GBIT },
	[LINK_TCP] = { 12500, 20 * GBIT },
};

static unsigned within(uint64_t value, unsigned least, unsigned most)
{
	return MAX(least, MIN(value, most));
}

static unsigned choose_depth(const struct options *options, unsigned speed)
{
	uint64_t bytes = (uint64_t)speed * 1000 / 8 * ROUND_TRIP_MILLISECONDS;
	uint64_t depth = round_up(bytes / WIRE_BLOCK_SIZE, DEPTH_STEP);

	if (options->depth_given)
		return options->depth;
	return within(MIN(depth, options->memory / MEMORY_PER_DEPTH), DEPTH_DEFAULT, DEPTH_MAX);
}

static unsigned choose_threads(const struct options *options, const struct host *host,
			       unsigned speed)
{
	unsigned wanted = howmany(speed, speeds[host->rails[0].kind].thread);

	if (options->threads != SETTING_UNSET)
		return options->threads;
	if (CPU_COUNT(&options->cpus))
		return MIN(CPU_COUNT(&options->cpus), THREADS_MAX);
	return within(host->cores / 2, 1, within(wanted, USUAL_THREADS_MAX, FAST_THREADS_MAX));
}

/* One export gets two thirds of a window's tags, and reads spill over to the other workers. */
static unsigned window_for(unsigned reads, unsigned links)
{
	return within(WINDOW_FOR_PINGS + howmany(3 * reads, 2 * links), USUAL_WINDOW,
		      LINK_WINDOW_MAX);
}

static struct sizing for_speed(const struct options *options, const struct host *host,
			       unsigned speed)
{
	struct sizing sizing = { .depth = choose_depth(options, speed),
				 .threads = choose_threads(options, host, speed) };

	sizing.memory = options->memory == SETTING_UNSET
				? MEMORY_PER_DEPTH * sizing.depth
				: round_down(options->memory, HUGE_PAGE_SIZE);
	/* A depth that was given bounds the reads, and not just their blocks. */
	sizing.reads = sizing.depth * (options->depth_given ? 1 : READS_PER_BLOCK);
	sizing.window = options->depth_given
				? client_window(options)
				: window_for(sizing.reads, sizing.threads * host->rail_count);
	return sizing;
}

static bool fits_memlock(const struct sizing *sizing, const struct host *host)
{
	unsigned devices = 0;

	for (unsigned i = 0; i < host->rail_count; i++)
		devices += host->rails[i].kind == LINK_RDMA;
	return client_pinned_size(devices, sizing->threads, sizing->window, sizing->memory) <=
	       host->memlock;
}

static const char *limit_passed(const struct sizing *sizing, const struct options *options,
				const struct host *host)
{
	if (!fits_memlock(sizing, host))
		return "the memlock limit";
	if (options->memory == SETTING_UNSET && !options->depth_given &&
	    sizing->memory > host->memory / MEMORY_SHARE)
		return "the size of the memory";
	return NULL;
}

/* Every worker uses every rail and every block, so none is any nearer to one NIC than another. */
static void place(struct sizing *sizing, const struct options *options, const struct host *host)
{
	unsigned rails = sizing->speed ? host->rail_count : 1;
	bool all_known = true;

	for (const struct host_rail *rail = host->rails; rail < host->rails + rails; rail++) {
		if (rail->node < 0 || rail->node >= NODES_MAX) {
			all_known = false;
			continue;
		}
		sizing->nodes |= 1ULL << rail->node;
		CPU_OR(&sizing->cpus, &sizing->cpus, &rail->near);
	}
	if (!sizing->speed || !all_known || CPU_COUNT(&options->cpus) ||
	    (unsigned)CPU_COUNT(&sizing->cpus) < sizing->threads)
		CPU_ZERO(&sizing->cpus);
}

struct sizing sizing_choose(const struct options *options, const struct host *host)
{
	unsigned total = 0, spread = 1;
	const char *held_by = NULL, *limit;
	struct sizing sizing;

	assert(host->rail_count);
	for (const struct host_rail *rail = host->rails; rail < host->rails + host->rail_count;
	     rail++) {
		total += rail->speed;
		spread = MAX(spread, howmany(rail->speed, speeds[rail->kind].connection));
	}
	total = total < FAST ? 0 : total;
	for (unsigned speed = total;; speed = speed / 2 < FAST ? 0 : speed / 2) {
		sizing = for_speed(options, host, speed);
		if (!speed || !(limit = limit_passed(&sizing, options, host)))
			break;
		held_by = held_by ?: limit;
	}
	if (options->memory == SETTING_UNSET && sizing.memory > memory_for_buffers(host->memory)) {
		sizing.unlimited_memory = sizing.memory;
		sizing.memory = memory_for_buffers(host->memory);
	}
	/* The buffers are about to shrink, and need what there is more than the links do. */
	if (!options->depth_given && !fits_memlock(&sizing, host)) {
		sizing.window = USUAL_WINDOW;
		sizing.reads = MIN(sizing.reads, (USUAL_WINDOW - WINDOW_FOR_PINGS) * 2 / 3 *
							 sizing.threads * host->rail_count);
	}
	/* A depth that was given fits any one connection. */
	sizing.room = sizing.reads / (options->depth_given ? 1 : sizing.threads);
	sizing.speed = total;
	sizing.held_by = held_by;
	sizing.spread = total ? MIN(spread, MIN(sizing.threads, SPREAD_MAX)) : 1;
	place(&sizing, options, host);
	return sizing;
}

unsigned sizing_reads_per_block(const struct sizing *sizing)
{
	/* What share.h lets one export have. */
	unsigned blocks = (2 * sizing->memory / WIRE_BLOCK_SIZE + 1) / 3;

	if (sizing->reads == sizing->depth)
		return 1;
	return MIN(howmany(sizing->reads, MIN(sizing->depth, blocks)), READS_PER_BLOCK_MAX);
}
