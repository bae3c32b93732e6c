/*
 * Records that the kernel knows by number. They hold no pointers and lie in a memory file, so that
 * another process can take them over. No number is given out twice, and a record never moves.
 *
 * Each record has a "local" beside it: zeroed memory of this process, for what can be built again.
 * The caller locks, except to get at a record that cannot be removed meanwhile.
 */
#pragma once

#include "proto/base/counter.h"
#include "proto/base/list.h"

#define TABLE_RECORD_MAX 640
#define TABLE_RECORD_STEP 16

/* Each record starts with this. */
struct record {
	uint64_t number;     /* 0 while it is free */
	uint32_t generation; /* what the number has no room for of a count that never wraps */
	uint32_t next_free;
};

struct table {
	int fd;
	size_t local_size;
	uint64_t *serial; /* at the head of the file */
	uint64_t count;
	counter size, grown; /* in bytes, with the locals; and all that was ever added to that */
	struct slab **segments;
	unsigned segment_count;
	struct list empty, with_room[TABLE_RECORD_MAX / TABLE_RECORD_STEP + 1]; /* by record size */
};

/* Destroy it even if this fails. */
int table_init(struct table *table, const char *name, size_t local_size);
/* Likewise, with the file of a table whose process has ended, wherever it was. */
int table_adopt(struct table *table, int fd, size_t local_size);
void table_destroy(struct table *table);

/* A record of @size bytes, zeroed after its head; or NULL. */
void *table_add(struct table *table, size_t size);
void table_remove(struct table *table, struct record *record);

/* Zeroed memory for a local to point to, which counts as the table's; or NULL. */
void *table_allocate(struct table *table, size_t size);
void table_free(struct table *table, void *memory);

/* NULL if no record has that number now. */
void *table_find(const struct table *table, uint64_t number);
void *table_local(const struct table *table, const struct record *record);
/* The record after the place of @number, whether that still exists or not. 0 gives the first. */
void *table_next(const struct table *table, uint64_t number);

/* The body may remove the record. */
#define table_for_each(each, table, type)                                                 \
	for (uint64_t each##_number = 0, each##_more = 1; each##_more; each##_more = 0)   \
		for (typeof(type) *(each); ((each) = table_next(table, each##_number)) && \
					   (each##_number = (each)->record.number);)
