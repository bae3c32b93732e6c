/*
 * Goes up from the file's parent, after the file was found there. Unlike a name, ".." cannot have
 * become a symlink or some other directory meanwhile, so one statx() for each is enough.
 */
#include "server/export/walk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* After so many levels the climb starts from a new descriptor, which keeps its cost linear. */
#define LEVELS_PER_BASE 8

static const char *levels_up(unsigned count)
{
	static const char path[3 * LEVELS_PER_BASE] = "../../../../../../../..";

	return count ? path + 3 * (size_t)(LEVELS_PER_BASE - count) : "";
}

static int look_at(const struct walk *walk, int base, const char *path, struct digests *digests)
{
	const struct statx *known = base == walk->parent && !*path ? walk->parent_status : NULL;
	struct statx status;
	int error =
		known ? 0
		      : identity_statx(base, path, walk->quick ? AT_STATX_DONT_SYNC : 0, &status);

	return error
		       ?: describe_digests(walk->export, base, path, known ?: &status, walk->volume,
					   walk->quick, digests);
}

/* Fills in the parent's digests and those above it, but for the root's. */
static int climb(const struct walk *walk, struct digests *levels)
{
	int base = walk->parent, error = 0;

	for (unsigned level = 0; level < walk->depth && !error; level++) {
		if (level && level % LEVELS_PER_BASE == 0) {
			int higher = openat(base, levels_up(LEVELS_PER_BASE), O_PATH | O_CLOEXEC);

			if (higher < 0) {
				error = -errno;
				break;
			}
			if (base != walk->parent)
				close(base);
			base = higher;
		}
		error = look_at(walk, base, levels_up(level % LEVELS_PER_BASE), &levels[level]);
	}
	if (base != walk->parent)
		close(base);
	return error;
}

int walk_fold(const struct walk *walk, struct digests *fold)
{
	struct digests *levels = calloc(walk->depth + 1, sizeof(*levels));
	int error;

	if (!levels)
		return -ENOMEM;
	/* The root first: if that is not local, a quick walk must not climb onto its file system.
	 */
	error = look_at(walk, walk->root, "", &levels[walk->depth]);
	error = error ?: climb(walk, levels);
	if (!error) {
		*fold = (struct digests){ WIRE_FOLD_START, WIRE_FOLD_START };
		for (unsigned level = walk->depth + 1; level--;) {
			fold->permissions =
				wire_fold_permissions(fold->permissions, levels[level].permissions);
			fold->attributes = wire_mix(fold->attributes, levels[level].attributes);
		}
	}
	free(levels);
	return error;
}
