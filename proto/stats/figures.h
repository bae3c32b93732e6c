/*
 * The figures of a mount or a server at one moment. Either end gathers them and sends them as JSON,
 * and penstock stats reads them back. All texts in here are escaped (text.h).
 */
#pragma once

#include <uthash.h>

#include "proto/base/text.h"
#include "proto/stats/tally.h"

#define FIGURES_NAME_SIZE ESCAPED_SIZE(TALLY_NAME_SIZE)
#define FIGURES_ADDRESS_SIZE 80

enum unit {
	UNIT_COUNT,
	UNIT_BYTES,
	UNIT_TIME /* nanoseconds */
};

enum metric_kind {
	KIND_COUNTER,
	KIND_CLOCK,
	KIND_GAUGE
};

struct metric {
	const char *name, *key, *help; /* the key is its name in JSON */
	enum unit unit;
	enum metric_kind kind;
};

#define METRIC_INDEX(name, unit, help) METRIC_##name,
enum metric_index {
	CLOCKS(METRIC_INDEX) GAUGES(METRIC_INDEX) COUNTERS(METRIC_INDEX) METRIC_COUNT
};

enum group_index {
	GROUP_EXPORTS,
	GROUP_RAILS,
	GROUP_CLIENTS,
	GROUP_PROCESSES,
	GROUP_FILES,
	GROUP_COUNT
};

struct group {
	const char *plural, *singular, *name_key;
	bool personal; /* its rows come and go, and are not for all eyes */
};

struct percentile {
	const char *name;
	double fraction;
};

extern const struct metric metrics[METRIC_COUNT], sum_metrics[SUM_COUNT];
extern const struct group groups[GROUP_COUNT];
extern const struct percentile percentiles[4];

struct row {
	uint32_t pid; /* of a process. With the name, it tells rows apart. */
	char name[FIGURES_NAME_SIZE];

	uint32_t uid;
	char transport[8]; /* of a rail or a client, as last seen; else empty */
	uint64_t used_at;
	struct sums sums;
	UT_hash_handle hh;
};

/* One of a server's key files, and who is connected with it now. */
struct key_row {
	char path[FIGURES_NAME_SIZE];
	uint64_t connections, hosts;
	char (*addresses)[FIGURES_ADDRESS_SIZE]; /* of those hosts, or of the first few */
	unsigned address_count;
	UT_hash_handle hh;
};

/* Starts as all zeros. */
struct figures {
	bool of_mount;
	char version[32], source[FIGURES_NAME_SIZE], transport[8];
	uint64_t values[METRIC_COUNT];
	bool known[METRIC_COUNT];
	struct sums served;
	struct row *rows[GROUP_COUNT];
	struct key_row *keys;
};

void figures_destroy(struct figures *figures);

void figures_add(struct figures *figures, enum metric_index metric, uint64_t amount);

/* Adds to the row of @name and @pid, making it if need be. NULL if memory is out. */
struct row *figures_add_row(struct figures *figures, enum group_index group, const char *name,
			    bool escaped, uint32_t pid, const struct sums *sums);
/* The row of @figures that stands for the same thing as @like, or NULL. */
struct row *figures_find_row(const struct figures *figures, enum group_index group,
			     const struct row *like);
/* A new row. NULL if @path has one already, or memory is out. */
struct key_row *figures_add_key(struct figures *figures, const char *path, bool escaped);
void key_row_list(struct key_row *row, const char *address);
/* The busiest first. Rails keep their order. */
void figures_sort(struct figures *figures);

/* Allocated JSON of at most @limit bytes, with as many rows as fit; or NULL. */
char *figures_encode(struct figures *figures, size_t limit);
/* Trusts nothing in @text, and ignores what it does not know. False if it is no report. */
bool figures_decode(struct figures *figures, const char *text);

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared here */
#define figures_for_each(item, figures, group) \
	for (struct row *item = (figures)->rows[group]; item; item = item->hh.next)
/* NOLINTEND(bugprone-macro-parentheses) */
