/* Looks at a directory's files in batches. It keeps nothing: the kernel's caches are the point. */
#include "server/export/warmer.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "proto/base/pool.h"
#include "server/export/fd_path.h"
#include "server/export/identity.h"
#include "server/export/path.h"

#define WARMER_LANE (UINT64_MAX - 1)

/* Looking at this many costs about twice what the miss did. */
#define NAMES_PER_MISS 32
#define LEAST_COST (2 * NAMES_PER_MISS)
#define BATCH_NAMES 256
/* On a drive that seeks for each name, a batch ends early and costs as much as a whole one. */
#define BATCH_TIME (10 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	int credit; /* in names; a batch may overdraw it */
	bool busy;  /* the work has the fields below, and needs no lock for them */

	struct work work;
	struct catalog *catalog;
	uint64_t export_id;
	char path[PATH_MAX];
	long position; /* within the directory at path; 0 once that is done */
	int cost;
} warmer;

static DIR *open_directory(void)
{
	const struct access unlimited = { .everything = true };
	int root = path_open_export(catalog_find_id(warmer.catalog, &unlimited, warmer.export_id),
				    false);
	DIR *directory;
	int fd;

	if (root < 0)
		return NULL;
	fd = path_open_beneath(root, warmer.path, O_DIRECTORY, false);
	close(root);
	if (fd < 0)
		return NULL;
	directory = opendir(fd_path(fd, "").text);
	close(fd);
	return directory;
}

/* Returns the position to go on from, or 0. */
static long look_at_names(DIR *directory)
{
	uint64_t until = clock_now() + BATCH_TIME;
	struct statx status;

	for (; warmer.cost < BATCH_NAMES && clock_now() < until; warmer.cost++) {
		const struct dirent *found = readdir(directory);

		if (!found)
			return 0;
		if (found->d_type == DT_REG)
			identity_statx(dirfd(directory), found->d_name, AT_STATX_DONT_SYNC,
				       &status);
	}
	warmer.cost = BATCH_NAMES;
	return telldir(directory);
}

static void run_batch(struct work *work)
{
	DIR *directory = open_directory();

	warmer.cost = 0;
	if (!directory) {
		warmer.position = 0;
		return;
	}
	seekdir(directory, warmer.position);
	warmer.position = look_at_names(directory);
	closedir(directory);
}

static void batch_done(struct task *task)
{
	catalog_release(warmer.catalog);
	pthread_mutex_lock(&lock);
	warmer.credit -= MAX(warmer.cost, LEAST_COST);
	warmer.busy = false;
	pthread_mutex_unlock(&lock);
}

void warmer_init(struct loop *home)
{
	warmer.credit = -LEAST_COST;
	warmer.position = 0;
	work_init(&warmer.work, WARMER_LANE, run_batch, home, batch_done);
}

bool warmer_is_busy(void)
{
	bool busy;

	pthread_mutex_lock(&lock);
	busy = warmer.busy;
	pthread_mutex_unlock(&lock);
	return busy;
}

/* A directory that was begun is finished first, unless the misses have moved to another export. */
static bool choose_directory(const struct export *export, const char *path)
{
	const char *slash = strrchr(path, '/');

	if (warmer.position && warmer.export_id == export->id)
		return true;
	warmer.export_id = export->id;
	warmer.position = 0;
	return snprintf(warmer.path, sizeof(warmer.path), "./%.*s", slash ? (int)(slash - path) : 0,
			path) < (int)sizeof(warmer.path);
}

void warmer_missed(struct catalog *catalog, const struct export *export, const char *path)
{
	pthread_mutex_lock(&lock);
	warmer.credit = MIN(warmer.credit + NAMES_PER_MISS, BATCH_NAMES);
	if (!warmer.busy && warmer.credit >= 0 && choose_directory(export, path)) {
		warmer.catalog = catalog_hold(catalog);
		warmer.busy = true;
		pool_submit(&warmer.work);
	}
	pthread_mutex_unlock(&lock);
}
