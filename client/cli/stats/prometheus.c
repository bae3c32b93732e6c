/*
 * Figures in Prometheus's text format. Processes and files are left out: each would be a series of
 * its own, and whoever can reach the port would see their names.
 */
#include <inttypes.h>

#include "client/cli/stats/stats.h"

#define NAME_SIZE 128

/* The rows that one family of series is about: those of a group, or else all reads together. */
struct family {
	FILE *output;
	const char *prefix;
	const struct group *group;
	const struct row *rows;
};

/* Escaped texts have no line breaks. */
static void print_label(FILE *output, const char *before, const char *name, const char *value)
{
	fprintf(output, "%s%s=\"", before, name);
	for (; *value; value++)
		fprintf(output, *value == '"' || *value == '\\' ? "\\%c" : "%c", *value);
	fputc('"', output);
}

static void print_value(FILE *output, uint64_t value, enum unit unit)
{
	if (unit == UNIT_TIME)
		fprintf(output, " %llu.%09llu\n", value / SECOND, value % SECOND);
	else
		fprintf(output, " %" PRIu64 "\n", value);
}

static void name_metric(char name[NAME_SIZE], const char *prefix, const struct metric *metric)
{
	bool lacks_bytes = metric->unit == UNIT_BYTES && !strstr(metric->name, "bytes");

	snprintf(name, NAME_SIZE, "%s_%s%s%s", prefix, metric->name,
		 metric->unit == UNIT_TIME ? "_seconds"
		 : lacks_bytes             ? "_bytes"
					   : "",
		 metric->kind == KIND_GAUGE ? "" : "_total");
}

static void declare(FILE *output, const char *name, const char *type, const char *help)
{
	fprintf(output, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void declare_family(const struct family *family, const char *name, const char *type,
			   const char *subject)
{
	char help[256];

	snprintf(help, sizeof(help), "%s, %s %s.", subject, family->group ? "by" : "in",
		 family->group ? family->group->singular : "all");
	declare(family->output, name, type, help);
}

/* All before the value, with one more @label unless that is NULL. */
static void print_series(const struct family *family, const struct row *row, const char *name,
			 const char *suffix, const char *label, const char *value)
{
	fprintf(family->output, "%s%s", name, suffix);
	if (family->group)
		print_label(family->output, "{", family->group->singular, row->name);
	if (label)
		print_label(family->output, family->group ? "," : "{", label, value);
	if (family->group || label)
		fputc('}', family->output);
}

/* A bucket for each octave is enough here. */
static void print_histogram(const struct family *family, const struct row *row, const char *name)
{
	uint64_t count = 0;

	for (unsigned i = 1; i <= HISTOGRAM_BUCKETS; i++) {
		char limit[32] = "+Inf";

		count += row->sums.latency[i - 1];
		if (i < HISTOGRAM_BUCKETS && i % HISTOGRAM_STEPS)
			continue;
		if (i < HISTOGRAM_BUCKETS)
			snprintf(limit, sizeof(limit), "%.9g", (double)histogram_floor(i) / SECOND);
		print_series(family, row, name, "_bucket", "le", limit);
		print_value(family->output, count, UNIT_COUNT);
	}
	print_series(family, row, name, "_sum", NULL, NULL);
	print_value(family->output, row->sums.latency_sum, UNIT_TIME);
	print_series(family, row, name, "_count", NULL, NULL);
	print_value(family->output, count, UNIT_COUNT);
}

static void print_family(const struct family *family)
{
	char prefix[NAME_SIZE / 2], name[NAME_SIZE];
	const struct row *row;

	snprintf(prefix, sizeof(prefix), "%s_%s", family->prefix,
		 family->group ? family->group->singular : "served");
	for (unsigned i = 0; i < SUM_COUNT; i++) {
		name_metric(name, prefix, &sum_metrics[i]);
		declare_family(family, name, "counter", sum_metrics[i].help);
		for (row = family->rows; row; row = row->hh.next) {
			print_series(family, row, name, "", NULL, NULL);
			print_value(family->output, row->sums.values[i], sum_metrics[i].unit);
		}
	}
	snprintf(name, sizeof(name), "%s_latency_seconds", prefix);
	declare_family(family, name, "histogram", "How long reads took");
	for (row = family->rows; row; row = row->hh.next)
		print_histogram(family, row, name);

	if (!family->rows->transport[0])
		return;
	snprintf(name, sizeof(name), "%s_info", prefix);
	declare_family(family, name, "gauge", "The transport last in use");
	for (row = family->rows; row; row = row->hh.next) {
		print_series(family, row, name, "", "transport", row->transport);
		print_value(family->output, 1, UNIT_COUNT);
	}
}

static void print_figures(FILE *output, const struct figures *figures)
{
	const char *prefix = figures->of_mount ? "penstock_mount" : "penstock_server";
	const struct row served = { .sums = figures->served };
	char name[NAME_SIZE];

	snprintf(name, sizeof(name), "%s_info", prefix);
	declare(output, name, "gauge", "What is measured here.");
	fputs(name, output);
	print_label(output, "{", "source", figures->source);
	print_label(output, ",", "version", figures->version);
	fputs("} 1\n", output);
	for (unsigned i = 0; i < METRIC_COUNT; i++) {
		if (!figures->known[i])
			continue;
		name_metric(name, prefix, &metrics[i]);
		declare(output, name, metrics[i].kind == KIND_GAUGE ? "gauge" : "counter",
			metrics[i].help);
		fputs(name, output);
		print_value(output, figures->values[i], metrics[i].unit);
	}
	print_family(&(struct family){ output, prefix, NULL, &served });
	for (enum group_index group = 0; group < GROUP_COUNT; group++) {
		if (figures->rows[group] && !groups[group].personal)
			print_family(&(struct family){ output, prefix, &groups[group],
						       figures->rows[group] });
	}
}

void prometheus_print(FILE *output, const struct figures *figures)
{
	declare(output, "penstock_up", "gauge", "Whether the mount or the server answered.");
	fprintf(output, "penstock_up %d\n", figures != NULL);
	if (figures)
		print_figures(output, figures);
}
