/* Keeps a number of reads in flight, on one thread or several, and times each of them. */
#include <errno.h>
#include <json-c/json.h>
#include <math.h>

#include "client/cli/bench/bench.h"
#include "proto/base/cpus.h"

/* Latencies are counted in 128 buckets for each power of two, so within 1%. */
#define FINE_BITS 7
#define BUCKETS ((64 - FINE_BITS + 1) << FINE_BITS)

struct score {
	uint64_t reads, total_latency;
	uint64_t buckets[BUCKETS];
};

struct runner {
	struct load *load;
	struct penstock_queue *queue;
	pthread_t thread;
	unsigned short seed[3];

	char *buffers;
	unsigned in_flight;
	uint64_t deadline;
	uint64_t submitted_at[DEPTH_MAX];

	struct score score;
	int error;
	struct failure failure;
};

static unsigned bucket_of(uint64_t latency)
{
	unsigned shift = 63 - __builtin_clzll(latency | 1U << FINE_BITS) - FINE_BITS;

	return (shift << FINE_BITS) + (latency >> shift);
}

static double middle_of(unsigned bucket)
{
	unsigned shift = MAX(bucket >> FINE_BITS, 1) - 1;

	return ldexp(bucket - (shift << FINE_BITS) + 0.5, (int)shift);
}

static double percentile(const struct score *score, double share)
{
	uint64_t rank = (uint64_t)ceil(share * (double)score->reads), below = score->buckets[0];
	unsigned bucket = 0;

	while (below < rank)
		below += score->buckets[++bucket];
	return middle_of(bucket);
}

static uint64_t draw(struct runner *runner)
{
	return (uint64_t)nrand48(runner->seed) << 31 | nrand48(runner->seed);
}

/* Every target gets the same share of the reads, whatever its size. */
static struct penstock_read next_read(struct runner *runner, unsigned slot, uint64_t now)
{
	struct load *load = runner->load;
	uint64_t number = load->pattern == PATTERN_RANDOM ? draw(runner) : load->cursor++;
	const struct load_target *target = &load->targets[number % load->target_count];

	runner->submitted_at[slot] = now;
	return (struct penstock_read){
		.file = target->file,
		.buffer = runner->buffers + slot * load->block,
		.length = load->block,
		.offset = number / load->target_count % target->blocks * load->block,
		.tag = slot,
	};
}

static int count_read(struct runner *runner, const struct penstock_completion *completion,
		      uint64_t now)
{
	uint64_t latency = now - runner->submitted_at[completion->tag];
	bool unsent = runner->load->targets->file->flags & WIRE_UNSENT;

	if (completion->result < 0)
		return (int)completion->result;
	if ((uint64_t)completion->result < runner->load->block && !unsent)
		return library_fail(-ENODATA, "a file has shrunk during the run; run it again");
	runner->score.reads++;
	runner->score.total_latency += latency;
	runner->score.buckets[bucket_of(latency)]++;
	return 0;
}

static void *keep_reading(void *argument)
{
	struct penstock_completion completions[DEPTH_MAX];
	struct penstock_read reads[DEPTH_MAX];
	struct runner *runner = argument;
	unsigned flying = runner->in_flight;
	uint64_t now = clock_now();
	int error;

	for (unsigned slot = 0; slot < flying; slot++)
		reads[slot] = next_read(runner, slot, now);
	error = penstock_submit(runner->queue, reads, flying);
	while (!error && flying) {
		int count = penstock_reap(runner->queue, completions, DEPTH_MAX, -1);

		now = clock_now();
		for (int i = 0; i < count && !error; i++) {
			error = count_read(runner, &completions[i], now);
			reads[i] = next_read(runner, completions[i].tag, now);
		}
		if (now >= runner->deadline)
			flying -= count;
		else if (!error)
			error = penstock_submit(runner->queue, reads, count);
	}
	runner->error = error;
	runner->failure = library_failure;
	/* After an error: the next run must not reap what this one began. */
	while (penstock_reap(runner->queue, completions, DEPTH_MAX, -1) > 0)
		;
	return NULL;
}

static int start(struct runner *runner, unsigned index)
{
	const cpu_set_t *cpus = &runner->load->options->cpus;
	int error = thread_start(&runner->thread, "bench",
				 CPU_COUNT(cpus) ? cpus_pick(cpus, index) : CPU_ANY, keep_reading,
				 runner);

	return error ? library_fail(error, "cannot start a thread: %s", strerror(-error)) : 0;
}

static void summarize(const struct load *load, unsigned runner_count, struct step *step)
{
	static const double shares[LATENCIES] = { [LATENCY_P50] = 0.5, 0.9, 0.99, 0.999 };
	struct score *sum = &load->runners[0].score;

	for (unsigned i = 1; i < runner_count; i++) {
		const struct score *score = &load->runners[i].score;

		sum->reads += score->reads;
		sum->total_latency += score->total_latency;
		for (unsigned bucket = 0; bucket < BUCKETS; bucket++)
			sum->buckets[bucket] += score->buckets[bucket];
	}
	step->reads = sum->reads;
	step->bytes = sum->reads * load->block;
	step->latencies[LATENCY_MEAN] = (double)sum->total_latency / (double)sum->reads;
	for (unsigned i = LATENCY_P50; i < LATENCIES; i++)
		step->latencies[i] = percentile(sum, shares[i]);
}

int load_run(struct load *load, uint64_t duration, struct step *step)
{
	unsigned count = MIN(load->runner_count, step->in_flight), started = 0;
	uint64_t began = clock_now();
	char *buffers = load->arena.base;
	int error = 0;

	while (started < count && !error) {
		struct runner *runner = &load->runners[started];

		memset(&runner->score, 0, sizeof(runner->score));
		runner->in_flight = (step->in_flight + started) / count;
		runner->deadline = began + duration;
		runner->buffers = buffers;
		buffers += runner->in_flight * load->block;
		error = start(runner, started);
		started += !error;
	}
	for (unsigned i = 0; i < started; i++) {
		pthread_join(load->runners[i].thread, NULL);
		if (load->runners[i].error)
			error = library_fail(load->runners[i].error, "%s",
					     load->runners[i].failure.text);
	}
	step->elapsed = clock_now() - began;
	if (!error)
		summarize(load, count, step);
	return error;
}

struct faults load_faults(const struct load *load)
{
	struct faults faults = {};

	for (unsigned i = 0; i < load->runner_count && load->runners[i].queue; i++) {
		struct client_counters *counters = &load->runners[i].queue->core->counters;

		faults.damaged += counter_get(&counters->checksum_errors);
		faults.resends += counter_get(&counters->resends);
	}
	return faults;
}

static int read_clocks(struct penstock *server, uint64_t *client_cpu, uint64_t *server_cpu)
{
	json_object *document;
	char *text;
	int error = library_report(server, &text);

	if (error)
		return error;
	*client_cpu = cpus_time_used();
	document = json_tokener_parse(text);
	/* An export's own key is not told, and gets 0. */
	*server_cpu = json_object_get_uint64(json_object_object_get(document, "cpu_nanoseconds"));
	json_object_put(document);
	free(text);
	return error;
}

int load_measure(struct load *load, uint64_t duration, struct step *step)
{
	uint64_t client_cpu = 0, server_cpu = 0;
	/* First untimed, so that windows have opened and both ends are awake. */
	int error = load_run(load, duration / 10, step);
	uint64_t resends = load_faults(load).resends;

	error = error ?: read_clocks(load->server, &client_cpu, &server_cpu);
	error = error ?: load_run(load, duration, step);
	error = error ?: read_clocks(load->server, &step->client_cpu, &step->server_cpu);
	if (!error && step->server_cpu < server_cpu)
		return library_fail(-ESTALE,
				    "the server has restarted during the run; run it again");
	step->client_cpu -= client_cpu;
	step->server_cpu -= server_cpu;
	step->resends = load_faults(load).resends - resends;
	return error;
}

int load_connect(struct load *load, unsigned threads)
{
	int error = 0;

	load->runners = calloc(threads, sizeof(*load->runners));
	if (!load->runners)
		return library_fail(-ENOMEM, "out of memory");
	load->runner_count = threads;
	for (unsigned i = 0; i < threads && !error; i++) {
		uint64_t now = clock_now();

		/* Each run reads other blocks, so that no cache in a drive flatters the next. */
		memcpy(load->runners[i].seed, &now, sizeof(load->runners[i].seed));
		load->runners[i].load = load;
		error = penstock_queue_create(load->server, &load->runners[i].queue);
	}
	return error;
}

void load_disconnect(struct load *load)
{
	for (unsigned i = 0; i < load->runner_count; i++)
		penstock_queue_destroy(load->runners[i].queue);
	free(load->runners);
}
