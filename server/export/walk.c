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

static int look_at(const struct walk *walk, int base, const char *path, uint64_t *permissions)
{
	const struct statx *known = base == walk->parent && !*path ? walk->parent_status : NULL;
	struct statx status;
	int error =
		known ? 0
		      : identity_statx(base, path, walk->quick ? AT_STATX_DONT_SYNC : 0, &status);

	return error
		       ?: describe_permissions(walk->export, base, path, known ?: &status,
					       walk->volume, walk->quick, permissions);
}

/* Fills in the parent's permissions and those above it, but for the root's. */
static int climb(const struct walk *walk, uint64_t *permissions)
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
		error = look_at(walk, base, levels_up(level % LEVELS_PER_BASE),
				&permissions[level]);
	}
	if (base != walk->parent)
		close(base);
	return error;
}

int walk_fold(const struct walk *walk, uint64_t *fold)
{
	uint64_t *permissions = calloc(walk->depth + 1, sizeof(*permissions));
	int error;

	if (!permissions)
		return -ENOMEM;
	/* The root first: if that is not local, a quick walk must not climb onto its file system.
	 */
	error = look_at(walk, walk->root, "", &permissions[walk->depth]);
	error = error ?: climb(walk, permissions);
	if (!error) {
		*fold = WIRE_FOLD_START;
		for (unsigned level = walk->depth + 1; level--;)
			*fold = wire_fold_permissions(*fold, permissions[level]);
	}
	free(permissions);
	return error;
}
