/*
 * Tallies of reads, and bounded tables of them. One thread writes a tally or a table, and any other
 * may read it at the same time; neither takes a lock.
 */
#pragma once

#include "proto/stats/histogram.h"
#include "proto/stats/metrics.h"

#define TALLY_NAME_SIZE 256

struct tally {
	TALLY_SUMS(METRIC_COUNTER)
	counter latency_sum, latency[HISTOGRAM_BUCKETS];
};

/* One read. Times are in nanoseconds. */
struct outcome {
	uint64_t bytes, latency;
	bool failed;
};

static inline void tally_read(struct tally *tally, const struct outcome *outcome)
{
	counter_add(&tally->reads, 1);
	counter_add(&tally->bytes, outcome->bytes);
	counter_add(&tally->errors, outcome->failed);
	counter_add(&tally->latency_sum, outcome->latency);
	counter_add(&tally->latency[histogram_bucket(outcome->latency)], 1);
}

/* What the drive does not account for of a @wait, the network does. */
static inline void tally_wait(struct tally *tally, uint64_t wait, uint64_t at_drive)
{
	at_drive = MIN(at_drive, wait);
	counter_add(&tally->drive_wait, at_drive);
	counter_add(&tally->network_wait, wait - at_drive);
}

struct tally_row {
	_Atomic uint64_t key; /* 0 while the row changes hands */
	counter used_at, tag; /* the tag is the writer's to use */
	struct tally tally;
	_Atomic uint64_t name[TALLY_NAME_SIZE / sizeof(uint64_t)];
};

/* A table is a zeroed array of these, whose length is a power of two. Rows come as needed. */
typedef struct tally_row *_Atomic tally_place;

struct tally_table {
	tally_place *places;
	unsigned size;
};

#define TALLY_TABLE(array) ((struct tally_table){ array, ARRAY_SIZE(array) })

/* A large table is to keep all its rows, and a small one to replace them cheaply. */
static inline unsigned tally_reach(struct tally_table table)
{
	return MAX(table.size / 128, 4);
}

static inline tally_place *tally_candidate(struct tally_table table, uint64_t key, unsigned index)
{
	return &table.places[((key * 0x9e3779b97f4a7c15 >> 32) + index) & (table.size - 1)];
}

/* The row of @key, which must not be 0; or NULL. */
static inline struct tally_row *tally_find(struct tally_table table, uint64_t key)
{
	for (unsigned i = 0; i < tally_reach(table); i++) {
		struct tally_row *row = *tally_candidate(table, key, i);

		if (!row || row->key == key)
			return row;
	}
	return NULL;
}

/*
 * A fresh row for a key that has none, if need be in place of one that has read little or long ago.
 * Of a long name the end is kept. NULL if memory is out.
 */
struct tally_row *tally_claim(struct tally_table table, uint64_t key, uint64_t tag,
			      const char *name, size_t length, uint64_t now);
void tally_table_destroy(struct tally_table table);

/* For any thread: a tally in plain numbers. */
#define SUM_INDEX(name, unit, help) SUM_##name,
enum sum_index {
	TALLY_SUMS(SUM_INDEX) SUM_COUNT
};

struct sums {
	uint64_t values[SUM_COUNT], latency_sum, latency[HISTOGRAM_BUCKETS];
};

struct tally_copy {
	uint64_t key, used_at, tag;
	char name[TALLY_NAME_SIZE];
	struct sums sums;
};

void sums_add_tally(struct sums *sums, const struct tally *tally);
void sums_add(struct sums *sums, const struct sums *more);
/* Leaves @sums alone if they cannot have grown from @earlier. */
void sums_subtract(struct sums *sums, const struct sums *earlier);

/* False if there is no row, or it changed hands meanwhile. */
bool tally_copy(const struct tally_row *row, struct tally_copy *copy);
