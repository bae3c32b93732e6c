/*
 * How full an export is. Finding out may hang, so each export has one question under way at most,
 * and its last figures are kept, also across reloads. Any thread may call.
 */
#pragma once

#include "proto/base/loop.h"
#include "server/export/describe.h"

/* A question that has taken this long is not waited for. */
#define SPACE_PATIENCE (300 * MILLISECOND)

/* NULL without memory. */
struct space *space_create(void);
struct space *space_hold(struct space *space);
void space_release(struct space *space);

/* Refreshes end on @home, which must turn while any is under way. */
void spaces_init(struct loop *home);
bool spaces_are_busy(void);

/* Of the drive or the file system that @fd lies on. May block. */
int space_measure(int fd, const struct description *description, struct wire_space *figures);

/* Takes the export's turn for a question of the caller's own, which space_end() must follow. */
bool space_begin(struct space *space, uint64_t now);
void space_end(struct space *space, const struct wire_space *figures_or_null);
/* False while it is worth waiting for the turn. Else the latest figures, or zeros. */
bool space_is_overdue(struct space *space, uint64_t asked_at, uint64_t now,
		      struct wire_space *figures);

/*
 * The drives and the file systems of the trees together, each file system once. It has those
 * refreshed that are older than @asked_at, and returns false while that is worth waiting for.
 */
bool spaces_sum(struct catalog *catalog, const struct access *access, uint64_t asked_at,
		uint64_t now, struct wire_space *sum);
