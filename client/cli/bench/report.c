/* The figures of penstock bench, as a table or as JSON. */
#include <inttypes.h>
#include <json-c/json.h>
#include <math.h>
#include <stdio.h>

#include "client/cli/bench/bench.h"

/* Runs differ by about this much, so a step this close has reached the peak. */
#define NEAR_PEAK 0.97

static const char *const latency_names[LATENCIES] = { "mean", "p50", "p90", "p99", "p99.9" };
static const char *const pattern_names[] = { "random", "sequential" };

static double per_second(const struct step *step, uint64_t amount)
{
	return (double)amount * SECOND / (double)step->elapsed;
}

static double rate(const struct step *step)
{
	return step_rate(step) / GIB;
}

static double milliseconds_per_gib(const struct step *step, uint64_t cpu)
{
	return cpu ? (double)cpu / MILLISECOND * GIB / (double)step->bytes : NAN;
}

static double peak_rate(const struct step *steps, unsigned count)
{
	double peak = 0;

	for (unsigned i = 0; i < count; i++)
		peak = MAX(peak, rate(&steps[i]));
	return peak;
}

static const struct step *first_at_peak(const struct step *steps, unsigned count)
{
	double peak = peak_rate(steps, count);

	while (rate(steps) < NEAR_PEAK * peak)
		steps++;
	return steps;
}

void report_heading(const struct load *load)
{
	printf("%s reads of %.10g KiB from %u source%s over %s, on %u thread%s\n\n",
	       pattern_names[load->pattern], (double)load->block / KIB, load->target_count,
	       load->target_count == 1 ? "" : "s", penstock_transport(load->server),
	       load->runner_count, load->runner_count == 1 ? "" : "s");
	printf("%28s %-49s %s\n", "", "  ----------------- latency, us -----------------",
	       "  - CPU, ms/GiB -");
	printf("%9s %8s %9s", "in flight", "GiB/s", "reads/s");
	for (unsigned i = 0; i < LATENCIES; i++)
		printf(" %9s", latency_names[i]);
	printf(" %8s %8s\n", "client", "server");
}

void report_step(const struct step *step)
{
	printf("%9u %8.3f %9.0f", step->in_flight, rate(step), per_second(step, step->reads));
	for (unsigned i = 0; i < LATENCIES; i++)
		printf(" %9.1f", step->latencies[i] / MICROSECOND);
	printf(" %8.1f %8.1f\n", milliseconds_per_gib(step, step->client_cpu),
	       milliseconds_per_gib(step, step->server_cpu));
	fflush(stdout);
}

void report_conclusion(const struct step *steps, unsigned count)
{
	const struct step *enough = first_at_peak(steps, count);

	printf("\nThe peak is %.3f GiB/s. %sThe smallest depth within %.0f%% of it is depth=%u\n",
	       peak_rate(steps, count),
	       count > 1 && enough == &steps[count - 1] ? "It may lie beyond this sweep. " : "",
	       100 * (1 - NEAR_PEAK), enough->depth);
}

static void add_count(json_object *object, const char *name, uint64_t value)
{
	json_object_object_add(object, name, json_object_new_uint64(value));
}

void report_add_figure(json_object *object, const char *name, double value)
{
	char text[32];

	snprintf(text, sizeof(text), "%.6g", value);
	json_object_object_add(object, name,
			       isnan(value) ? NULL : json_object_new_double_s(value, text));
}

static json_object *describe_step(const struct step *step)
{
	json_object *object = json_object_new_object(), *latency = json_object_new_object(),
		    *cpu = json_object_new_object();

	add_count(object, "in_flight", step->in_flight);
	add_count(object, "depth", step->depth);
	add_count(object, "reads", step->reads);
	add_count(object, "bytes", step->bytes);
	report_add_figure(object, "seconds", (double)step->elapsed / SECOND);
	report_add_figure(object, "gib_per_second", rate(step));
	for (unsigned i = 0; i < LATENCIES; i++)
		report_add_figure(latency, latency_names[i], step->latencies[i] / MICROSECOND);
	json_object_object_add(object, "latency_us", latency);
	report_add_figure(cpu, "client", milliseconds_per_gib(step, step->client_cpu));
	report_add_figure(cpu, "server", milliseconds_per_gib(step, step->server_cpu));
	json_object_object_add(object, "cpu_ms_per_gib", cpu);
	return object;
}

void report_json(const struct load *load, const struct step *steps, unsigned count)
{
	json_object *document = json_object_new_object(), *list = json_object_new_array();

	json_object_object_add(document, "transport",
			       json_object_new_string(penstock_transport(load->server)));
	json_object_object_add(document, "pattern",
			       json_object_new_string(pattern_names[load->pattern]));
	add_count(document, "block", load->block);
	add_count(document, "sources", load->target_count);
	add_count(document, "threads", load->runner_count);
	for (unsigned i = 0; i < count; i++)
		json_object_array_add(list, describe_step(&steps[i]));
	json_object_object_add(document, "steps", list);
	report_add_figure(document, "peak_gib_per_second", peak_rate(steps, count));
	add_count(document, "smallest_depth_at_peak", first_at_peak(steps, count)->depth);
	puts(json_object_to_json_string_ext(document, JSON_C_TO_STRING_PLAIN));
	json_object_put(document);
}
