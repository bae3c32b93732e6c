/* Figures as a table for people. Names come last in their lines, since they have any width. */
#include <inttypes.h>

#include "client/cli/stats/stats.h"

#define LINE_WIDTH 79
#define ADDRESSES_SHOWN 4
#define ROW_FORMAT "%7s %6s %6s %6s %5s %4s %6s %6s %6s  "

struct cell {
	char text[32];
};

struct table {
	FILE *output;
	double seconds; /* between the two samples */
	bool live;
};

/* A row's sums since the start, and since the sample before. */
struct line {
	const struct row *row;
	const struct sums *all;
	struct sums recent;
};

static struct cell show(double value, enum unit unit)
{
	static const char *const suffixes[][7] = {
		[UNIT_COUNT] = { "", "k", "M", "G", "T", "P", "E" },
		[UNIT_BYTES] = { "", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei" },
		[UNIT_TIME] = { "ns", "us", "ms", "s" },
	};
	const char *const *suffix = suffixes[unit];
	unsigned step = 0;
	struct cell cell;

	for (; value >= 999.5 && step + 1 < ARRAY_SIZE(*suffixes) && suffix[step + 1]; step++)
		value /= unit == UNIT_BYTES ? 1024 : 1000;
	snprintf(cell.text, sizeof(cell.text), "%.*f%s", step && value < 9.95, value, suffix[step]);
	return cell;
}

static struct cell show_share(double part, double whole)
{
	struct cell cell = { "-" };

	if (whole > 0)
		snprintf(cell.text, sizeof(cell.text), "%.0f%%", 100 * part / whole);
	return cell;
}

static struct cell show_latency(const struct sums *sums, double fraction)
{
	uint64_t time = histogram_percentile(sums->latency, fraction);

	return time ? show((double)time, UNIT_TIME) : (struct cell){ "-" };
}

static struct line compare(const struct row *row, const struct sums *all,
			   const struct sums *earlier)
{
	struct line line = { row, all, *all };

	if (earlier)
		sums_subtract(&line.recent, earlier);
	return line;
}

static void print_heading(const struct table *table, const char *name)
{
	fprintf(table->output, "\n" ROW_FORMAT "%s\n", "bytes/s", "IOPS", "p50", "p99", "drive",
		"net", "reader", "errors", "total", name);
}

static void print_line(const struct table *table, const struct line *line)
{
	const struct sums *shown = table->live ? &line->recent : line->all;
	double drive = (double)shown->values[SUM_drive_wait];
	double network = (double)shown->values[SUM_network_wait];
	double reader = (double)shown->values[SUM_reader_wait], waits = drive + network + reader;
	const struct row *row = line->row;

	fprintf(table->output, ROW_FORMAT "%s",
		show((double)line->recent.values[SUM_bytes] / table->seconds, UNIT_BYTES).text,
		show((double)line->recent.values[SUM_reads] / table->seconds, UNIT_COUNT).text,
		show_latency(shown, 0.5).text, show_latency(shown, 0.99).text,
		show_share(drive, waits).text, show_share(network, waits).text,
		show_share(reader, reader > 0 ? waits : 0).text,
		show((double)line->all->values[SUM_errors], UNIT_COUNT).text,
		show((double)line->all->values[SUM_bytes], UNIT_BYTES).text,
		row ? row->name : "(all)");
	if (row && row->pid)
		fprintf(table->output, " [%" PRIu32 "]", row->pid);
	if (row && row->transport[0])
		fprintf(table->output, " (%s)", row->transport);
	fputc('\n', table->output);
}

static int busier_first(const void *one, const void *other)
{
	const struct line *first = one, *second = other;
	bool tied = first->recent.values[SUM_bytes] == second->recent.values[SUM_bytes];
	uint64_t left = (tied ? first->all : &first->recent)->values[SUM_bytes];
	uint64_t right = (tied ? second->all : &second->recent)->values[SUM_bytes];

	return (left < right) - (left > right);
}

/* A process keeps its number when it changes its name, or ends. */
static const struct row *earlier_row(const struct figures *before, enum group_index group,
				     const struct row *row)
{
	const struct row *same = figures_find_row(before, group, row);

	if (same || !row->pid)
		return same;
	figures_for_each(other, before, group) {
		if (other->pid == row->pid)
			return other;
	}
	return NULL;
}

static void print_group(const struct table *table, enum group_index group,
			const struct figures *now, const struct figures *before, unsigned most_rows)
{
	unsigned count = HASH_COUNT(now->rows[group]), filled = 0;
	struct line *lines = count ? calloc(count, sizeof(*lines)) : NULL;
	char heading[64];

	if (!lines)
		return;
	figures_for_each(row, now, group) {
		const struct row *earlier = earlier_row(before, group, row);

		lines[filled++] = compare(row, &row->sums, earlier ? &earlier->sums : NULL);
	}
	if (group != GROUP_RAILS)
		qsort(lines, count, sizeof(*lines), busier_first);
	snprintf(heading, sizeof(heading), count > most_rows ? "%s, %u of %u" : "%s",
		 groups[group].plural, most_rows, count);
	print_heading(table, heading);
	for (unsigned i = 0; i < MIN(count, most_rows); i++)
		print_line(table, &lines[i]);
	free(lines);
}

static void print_keys(FILE *output, const struct key_row *keys, unsigned most_rows)
{
	unsigned count = HASH_COUNT(keys);

	if (!count)
		return;
	fputs("\n  hosts connections  keys", output);
	if (count > most_rows)
		fprintf(output, ", %u of %u", most_rows, count);
	fputc('\n', output);
	for (const struct key_row *row = keys; row && most_rows--; row = row->hh.next) {
		unsigned shown = MIN(row->address_count, ADDRESSES_SHOWN);

		fprintf(output, "%7" PRIu64 " %11" PRIu64 "  %s", row->hosts, row->connections,
			row->path);
		for (unsigned i = 0; i < shown; i++)
			fprintf(output, "%s %s", i ? "," : ":", row->addresses[i]);
		fputs(shown && row->hosts > shown ? ", ...\n" : "\n", output);
	}
}

static void print_summary(const struct table *table, const struct figures *now,
			  const struct figures *before, const struct line *served)
{
	double values[METRIC_COUNT];

	for (unsigned i = 0; i < METRIC_COUNT; i++) {
		bool recent = table->live && metrics[i].kind == KIND_COUNTER;

		values[i] = (double)now->values[i] - (recent ? (double)before->values[i] : 0);
	}
	fprintf(table->output, "%s: %s%s%s", now->source, now->of_mount ? "mount" : "server",
		now->transport[0] ? ", transport " : "", now->transport);
	if (now->known[METRIC_in_flight])
		fprintf(table->output, ", %.0f reads in flight", values[METRIC_in_flight]);
	if (now->known[METRIC_depth])
		fprintf(table->output, ", depth %.0f", values[METRIC_depth]);
	fputs("\nlatency", table->output);
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		fprintf(table->output, "%s %s %s", i ? "," : "", percentiles[i].name,
			show_latency(table->live ? &served->recent : served->all,
				     percentiles[i].fraction)
				.text);
	if (now->of_mount)
		fprintf(table->output, "\nread-ahead hits %s, wasted %s",
			show_share(values[METRIC_read_ahead_hits], values[METRIC_fuse_reads]).text,
			show_share(values[METRIC_read_ahead_wasted_bytes],
				   values[METRIC_read_ahead_bytes])
				.text);
	fputc('\n', table->output);
}

static void print_metrics(FILE *output, const struct figures *figures)
{
	size_t column = LINE_WIDTH;

	for (unsigned i = 0; i < METRIC_COUNT; i++) {
		struct cell value = show((double)figures->values[i], metrics[i].unit);
		size_t width;

		if (!figures->known[i])
			continue;
		if (metrics[i].kind == KIND_GAUGE && metrics[i].unit == UNIT_COUNT)
			snprintf(value.text, sizeof(value.text), "%" PRIu64, figures->values[i]);
		width = strlen(metrics[i].name) + strlen(value.text) + 3;
		column = column + width > LINE_WIDTH ? 0 : column;
		fprintf(output, "%s%s=%s", column ? "  " : "\n", metrics[i].name, value.text);
		column += width;
	}
	fputc('\n', output);
}

void table_print(FILE *output, const struct figures *now, const struct figures *before, bool live,
		 unsigned most_rows)
{
	static const struct figures nothing;
	struct table table = { output, .live = live };
	uint64_t uptime = now->values[METRIC_uptime];
	struct line served;

	if (uptime <= before->values[METRIC_uptime]) /* it has restarted */
		before = &nothing;
	table.seconds = (double)MAX(uptime - before->values[METRIC_uptime], 1) / SECOND;
	served = compare(NULL, &now->served, &before->served);

	print_summary(&table, now, before, &served);
	print_heading(&table, "served");
	print_line(&table, &served);
	for (enum group_index group = 0; group < GROUP_COUNT; group++)
		print_group(&table, group, now, before, most_rows);
	print_keys(output, now->keys, most_rows);
	print_metrics(output, now);
}
