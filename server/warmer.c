/* Looks at a directory's files in batches. Nothing is kept here: the kernel's caches are the point.
 */
#include "server/warmer.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "server/describe.h"
#include "server/path.h"

/* Looking at this many costs about as much as the miss did, so a bad guess at most doubles that. */
#define NAMES_PER_MISS 32
#define MISSES_TO_START 2
#define BATCH 256

/* All warmers together get one share of the pool. */
#define WARMERS_LANE 1

static DIR *open_directory(struct warmer *warmer)
{
	const struct access unlimited = { .everything = true };
	const struct export *export =
		catalog_find_id(warmer->catalog, &unlimited, warmer->export_id);
	int root = export ? path_open_export(export, false) : -1, fd;
	DIR *directory;

	if (root < 0)
		return NULL;
	fd = path_open_beneath(root, warmer->path, O_DIRECTORY, false);
	close(root);
	if (fd < 0)
		return NULL;
	directory = opendir(fd_path(fd, "").text);
	close(fd);
	return directory;
}

static void run_batch(struct errand *errand)
{
	struct warmer *warmer = container_of(errand, struct warmer, errand);
	DIR *directory = open_directory(warmer);
	const struct dirent *found = NULL;
	struct statx status;

	warmer->visited = 0;
	if (directory)
		seekdir(directory, warmer->position);
	for (; directory && warmer->visited < BATCH && (found = readdir(directory));
	     warmer->visited++) {
		if (found->d_type == DT_REG)
			identity_statx(dirfd(directory), found->d_name, AT_STATX_DONT_SYNC,
				       &status);
	}
	warmer->position = found ? telldir(directory) : 0;
	if (directory)
		closedir(directory);
}

static void batch_done(struct task *task)
{
	struct warmer *warmer = container_of(task, struct warmer, errand.finished);

	warmer->credit -= (int)MAX(warmer->visited, MISSES_TO_START * NAMES_PER_MISS);
	warmer->busy = false;
	catalog_release(warmer->catalog);
}

void warmer_init(struct warmer *warmer, struct loop *loop)
{
	*warmer = (struct warmer){ .credit = -MISSES_TO_START * NAMES_PER_MISS };
	errand_init(&warmer->errand, WARMERS_LANE, run_batch, loop, batch_done);
}

void warmer_missed(struct warmer *warmer, struct catalog *catalog, const struct export *export,
		   const char *path)
{
	const char *slash = strrchr(path, '/');

	warmer->credit = MIN(warmer->credit + NAMES_PER_MISS, BATCH);
	if (warmer->busy || warmer->credit < 0)
		return;
	if (!warmer->position) {
		warmer->export_id = export->id;
		if (snprintf(warmer->path, sizeof(warmer->path), "%.*s",
			     slash ? (int)(slash - path) : 1,
			     slash ? path : ".") >= (int)sizeof(warmer->path))
			return;
	}
	warmer->catalog = catalog_hold(catalog);
	warmer->busy = true;
	pool_submit(&warmer->errand);
}
