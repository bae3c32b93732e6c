/* The parts of penstock bench: the load that it makes, which check uses too, and the report. */
#pragma once

#include <json-c/json_types.h>

#include "client/cli/source.h"

enum pattern {
	PATTERN_RANDOM,
	PATTERN_SEQUENTIAL
};

struct load_target {
	struct penstock_file *file;
	uint64_t blocks;
};

struct load {
	struct penstock *server;
	const struct options *options;
	struct load_target *targets;
	unsigned target_count;
	uint64_t block, pattern;

	struct arena arena; /* a block for each read in flight */
	struct runner *runners;
	unsigned runner_count;
	_Atomic uint64_t cursor; /* of the sequential pattern */
};

enum {
	LATENCY_MEAN,
	LATENCY_P50,
	LATENCY_P90,
	LATENCY_P99,
	LATENCY_P999,
	LATENCIES
};

/* One line of the report. Times are in nanoseconds. */
struct step {
	unsigned in_flight, depth;
	uint64_t reads, bytes, elapsed;
	double latencies[LATENCIES];
	uint64_t client_cpu, server_cpu, resends;
};

/* In bytes a second. */
static inline double step_rate(const struct step *step)
{
	return (double)step->bytes * SECOND / (double)step->elapsed;
}

struct faults {
	uint64_t damaged, resends;
};

/* These describe their errors in library_failure. */
int load_connect(struct load *load, unsigned threads);
/* Keeps @step's in_flight reads going for @duration, and fills in their count and times. */
int load_run(struct load *load, uint64_t duration, struct step *step);
/* The same after a warm-up, and with the rest of @step. */
int load_measure(struct load *load, uint64_t duration, struct step *step);
/* Since load_connect(). */
struct faults load_faults(const struct load *load);
void load_disconnect(struct load *load);

void report_heading(const struct load *load);
void report_step(const struct step *step);
void report_conclusion(const struct step *steps, unsigned count);
void report_json(const struct load *load, const struct step *steps, unsigned count);
/* With six digits; null for NAN. */
void report_add_figure(json_object *object, const char *name, double value);
