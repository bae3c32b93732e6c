/*
 * Reads a directory in an order that outlasts descriptors, changes and restarts. Each name comes
 * with a place, from which any later reader gets just the names that follow it.
 *
 * ext4, XFS and btrfs have such offsets themselves. Those of tmpfs, overlayfs and others may mean
 * nothing to a new descriptor, so their names are sorted by a hash. These block.
 */
#pragma once

#include <dirent.h>

#include "proto/wire.h"

/* The most names that are sorted at once. A larger directory is read several times. */
#define ORDER_BATCH_MAX (1U << 19)

struct found_name {
	uint64_t inode, place;
	unsigned char type; /* as d_type */
	const char *name;   /* until the next call */
};

/* All zeros is an empty batch that takes any name. */
struct sorted_names {
	struct sorted_name *names;
	size_t count, capacity, next, size;
	uint64_t from, beyond; /* the hashes that it takes; @beyond is 0 if they have no end */
};

struct order {
	DIR *directory;
	enum {
		ORDER_ANY,
		ORDER_OWN_OFFSETS,
		ORDER_OWN_HASHES,
		ORDER_SORTED
	} kind;
	size_t batch_max;
	bool scanned;
	struct sorted_names sorted;
};

/* Without @placed it starts at the beginning and gives no places. Close it only after success. */
int order_open(struct order *order, const char *path, bool placed, uint64_t place);
/* Returns 1, 0 at the end, or a negative errno. It leaves out "." and "..". */
int order_next(struct order *order, struct found_name *found);
void order_close(struct order *order);

/* The same for names from elsewhere: begin, add all, finish, and then take them. */
void sorted_begin(struct sorted_names *sorted, uint64_t place);
int sorted_add(struct sorted_names *sorted, const struct found_name *found, size_t most);
void sorted_finish(struct sorted_names *sorted);
bool sorted_next(struct sorted_names *sorted, struct found_name *found);
void sorted_reset(struct sorted_names *sorted);
