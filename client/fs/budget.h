/*
 * Keeps what grows with use within the memory that the cgroup and the machine leave: nodes,
 * listings and readers each get a share. A thread of the pool measures, and has names forgotten.
 */
#pragma once

#include "proto/base/counter.h"
#include "proto/base/pool.h"

struct fs;

/* All zeros is the start. */
struct budget {
	counter nodes;  /* their share, in bytes */
	counter due_at; /* how much the table of nodes will have grown by the next check */
	atomic_bool checking;
	struct work work;

	/* For whoever has set that flag. */
	uint64_t checked_at, activity; /* the second changes unless the mount is idle */
	uint64_t grown_when_forgotten, share_when_forgotten;
	uint64_t hand; /* see forget.h */
};

/* Any worker may call these. None blocks. */
void budget_tick(struct fs *fs, uint64_t now);
void budget_note_growth(struct fs *fs);
/* Whether nodes are so far over their share that no more should be made than the kernel needs. */
bool budget_is_overdrawn(const struct fs *fs);
