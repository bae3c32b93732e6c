/* The digests of the directories that lead to a file, for WIRE_WALK. */
#pragma once

#include "server/export/describe.h"

struct walk {
	const struct export *export;
	int root, parent; /* O_PATH descriptors of the first directory and of the last */
	unsigned depth;   /* how far the last lies beneath the first */
	const struct statx *parent_status; /* taken since the file was found, or NULL */
	const struct volume *volume;       /* that they are likely to lie on */
	bool quick;                        /* -EAGAIN instead of blocking */
};

int walk_fold(const struct walk *walk, struct digests *fold);
