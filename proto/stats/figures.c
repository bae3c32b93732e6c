/* Spells the description of the metrics out as tables, and keeps the rows of a report. */
#include "proto/stats/figures.h"

#define KEY_SUFFIX_COUNT ""
#define KEY_SUFFIX_BYTES ""
#define KEY_SUFFIX_TIME "_nanoseconds"

#define DESCRIBE(kind, name, unit, help) \
	{ #name, #name KEY_SUFFIX_##unit, help, UNIT_##unit, kind },
#define AS_CLOCK(...) DESCRIBE(KIND_CLOCK, __VA_ARGS__)
#define AS_GAUGE(...) DESCRIBE(KIND_GAUGE, __VA_ARGS__)
#define AS_COUNTER(...) DESCRIBE(KIND_COUNTER, __VA_ARGS__)

const struct metric metrics[] = { CLOCKS(AS_CLOCK) GAUGES(AS_GAUGE) COUNTERS(AS_COUNTER) };
const struct metric sum_metrics[] = { TALLY_SUMS(AS_COUNTER) };

const struct group groups[] = {
	[GROUP_EXPORTS] = { "exports", "export", "name" },
	[GROUP_RAILS] = { "rails", "rail", "address" },
	[GROUP_CLIENTS] = { "clients", "client", "address" },
	[GROUP_PROCESSES] = { "processes", "process", "name", .personal = true },
	[GROUP_FILES] = { "files", "file", "path", .personal = true },
};

const struct percentile percentiles[] = {
	{ "p50", 0.5 },
	{ "p90", 0.9 },
	{ "p99", 0.99 },
	{ "p99.9", 0.999 },
};

static void destroy_keys(struct figures *figures)
{
	struct key_row *row = figures->keys, *next;

	HASH_CLEAR(hh, figures->keys);
	for (; row; row = next) {
		next = row->hh.next;
		free(row->addresses);
		free(row);
	}
}

void figures_destroy(struct figures *figures)
{
	destroy_keys(figures);
	for (enum group_index group = 0; group < GROUP_COUNT; group++) {
		struct row *row = figures->rows[group], *next;

		HASH_CLEAR(hh, figures->rows[group]);
		for (; row; row = next) {
			next = row->hh.next;
			free(row);
		}
	}
	*figures = (struct figures){};
}

void figures_add(struct figures *figures, enum metric_index metric, uint64_t amount)
{
	figures->values[metric] += amount;
	figures->known[metric] = true;
}

/* A row starts with its key. */
static size_t key_size(const struct row *row)
{
	return offsetof(struct row, name) + strlen(row->name);
}

struct row *figures_find_row(const struct figures *figures, enum group_index group,
			     const struct row *like)
{
	struct row *row;

	HASH_FIND(hh, figures->rows[group], like, key_size(like), row);
	return row;
}

struct row *figures_add_row(struct figures *figures, enum group_index group, const char *name,
			    bool escaped, uint32_t pid, const struct sums *sums)
{
	struct row *fresh = calloc(1, sizeof(*fresh)), *row;

	if (!fresh)
		return NULL;
	fresh->pid = pid;
	text_escape(fresh->name, sizeof(fresh->name), name, escaped);
	row = figures_find_row(figures, group, fresh);
	if (row) {
		free(fresh);
	} else {
		row = fresh;
		HASH_ADD_KEYPTR(hh, figures->rows[group], row, key_size(row), row);
	}
	sums_add(&row->sums, sums);
	return row;
}

struct key_row *figures_add_key(struct figures *figures, const char *path, bool escaped)
{
	struct key_row *fresh = calloc(1, sizeof(*fresh)), *known;

	if (!fresh)
		return NULL;
	text_escape(fresh->path, sizeof(fresh->path), path, escaped);
	HASH_FIND_STR(figures->keys, fresh->path, known);
	if (known) {
		free(fresh);
		return NULL;
	}
	HASH_ADD_STR(figures->keys, path, fresh);
	return fresh;
}

void key_row_list(struct key_row *row, const char *address)
{
	void *grown = reallocarray(row->addresses, row->address_count + 1, sizeof(*row->addresses));

	if (!grown)
		return;
	row->addresses = grown;
	text_escape(row->addresses[row->address_count++], sizeof(*row->addresses), address, true);
}

static int busier_first(const struct row *one, const struct row *other)
{
	uint64_t first = one->sums.values[SUM_bytes], second = other->sums.values[SUM_bytes];

	return (first < second) - (first > second);
}

void figures_sort(struct figures *figures)
{
	for (enum group_index group = 0; group < GROUP_COUNT; group++) {
		if (group != GROUP_RAILS)
			HASH_SORT(figures->rows[group], busier_first);
	}
}
