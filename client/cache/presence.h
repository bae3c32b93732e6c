/* Which parts of a file the page cache has been given, in granules. It may have lost them since. */
#pragma once

#include "proto/base/macros.h"

#define GRANULE (64 * KIB)

struct span {
	uint64_t from, to;
};

/* All zeros is a map that stays empty, and takes no memory. */
struct presence {
	uint64_t *bits;
	uint64_t size, absent; /* in bytes */
};

/* Leaves it all zeros without memory. */
void presence_init(struct presence *presence, uint64_t size);
void presence_destroy(struct presence *presence);

/* Marks the granules that lie wholly within @span. */
void presence_add(struct presence *presence, struct span span);
bool presence_has(const struct presence *presence, uint64_t offset);
/* The first stretch of @span that is absent, up to @limit bytes of it. It may be empty. */
struct span presence_first_gap(const struct presence *presence, struct span span, uint64_t limit);
