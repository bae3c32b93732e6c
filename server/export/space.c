/* Keeps each export's figures, and refreshes them in the pool. */
#include "server/export/space.h"

#include <errno.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "proto/base/pool.h"
#include "server/export/path.h"

#define SPACE_BLOCK_SIZE 4096
/* One for all exports, so that no number of hung ones fills the pool. */
#define SPACE_LANE (UINT64_MAX - 8)

/* Of the export's own path. All zeros if that is away. */
struct whole {
	struct wire_space figures;
	dev_t device;
	bool is_tree;
};

struct space {
	atomic_uint references;

	/* Under the lock. */
	bool busy;
	uint64_t began_at, refreshed_at;
	struct wire_space latest; /* of any path in the export */
	struct whole whole;

	/* The refresh's. */
	struct work work;
	struct catalog *catalog;
	const struct export *export;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct loop *home_loop;
static atomic_uint refreshes;

struct space *space_create(void)
{
	struct space *space = calloc(1, sizeof(*space));

	return space ? space_hold(space) : NULL;
}

struct space *space_hold(struct space *space)
{
	space->references++;
	return space;
}

void space_release(struct space *space)
{
	if (space && !--space->references)
		free(space);
}

void spaces_init(struct loop *home)
{
	home_loop = home;
}

bool spaces_are_busy(void)
{
	return refreshes;
}

int space_measure(int fd, const struct description *description, struct wire_space *figures)
{
	struct statvfs system;

	if (description->attributes.flags & WIRE_DRIVE) {
		*figures = (struct wire_space){ howmany(description->attributes.size,
							SPACE_BLOCK_SIZE),
						.files = 1, .block_size = SPACE_BLOCK_SIZE };
		return 0;
	}
	if (fstatvfs(fd, &system))
		return -errno;
	*figures = (struct wire_space){ system.f_blocks, system.f_bfree,
					system.f_bavail, system.f_files,
					system.f_ffree,  system.f_frsize ?: SPACE_BLOCK_SIZE };
	return 0;
}

static bool take_turn(struct space *space, uint64_t now)
{
	if (space->busy)
		return false;
	space->busy = true;
	space->began_at = now;
	return true;
}

bool space_begin(struct space *space, uint64_t now)
{
	bool taken;

	pthread_mutex_lock(&lock);
	taken = take_turn(space, now);
	pthread_mutex_unlock(&lock);
	return taken;
}

void space_end(struct space *space, const struct wire_space *figures)
{
	pthread_mutex_lock(&lock);
	space->busy = false;
	if (figures)
		space->latest = *figures;
	pthread_mutex_unlock(&lock);
}

static bool is_overdue(const struct space *space, uint64_t asked_at, uint64_t now)
{
	return now >= (space->busy ? MIN(asked_at, space->began_at) : asked_at) + SPACE_PATIENCE;
}

bool space_is_overdue(struct space *space, uint64_t asked_at, uint64_t now,
		      struct wire_space *figures)
{
	bool overdue;

	pthread_mutex_lock(&lock);
	overdue = is_overdue(space, asked_at, now);
	if (overdue)
		*figures = space->latest;
	pthread_mutex_unlock(&lock);
	return overdue;
}

static void refresh(struct work *work)
{
	struct space *space = container_of(work, struct space, work);
	int fd = path_open_export(space->export, false);
	struct description description;
	struct whole whole = {};

	if (fd >= 0 && !describe(space->export, fd, false, &description) &&
	    !space_measure(fd, &description, &whole.figures)) {
		whole.device = description.volume.device;
		whole.is_tree = space->export->kind == EXPORT_TREE;
	}
	if (fd >= 0)
		close(fd);
	pthread_mutex_lock(&lock);
	space->whole = whole;
	space->latest = whole.figures;
	space->refreshed_at = space->began_at;
	pthread_mutex_unlock(&lock);
}

static void refreshed(struct task *task)
{
	struct space *space = container_of(task, struct space, work.finished);
	struct catalog *catalog = space->catalog;

	space_end(space, NULL);
	catalog_release(catalog);
	refreshes--;
}

/* Whether the export's figures will do for somebody who asked at @asked_at. */
static bool get_whole(struct catalog *catalog, const struct export *export, uint64_t asked_at,
		      uint64_t now, struct whole *whole)
{
	struct space *space = export->space;
	bool fresh, starts, will_do;

	pthread_mutex_lock(&lock);
	fresh = space->refreshed_at >= asked_at;
	starts = !fresh && take_turn(space, now);
	will_do = fresh || is_overdue(space, asked_at, now);
	*whole = space->whole;
	pthread_mutex_unlock(&lock);
	if (starts) {
		refreshes++;
		space->catalog = catalog_hold(catalog);
		space->export = export;
		work_init(&space->work, SPACE_LANE, refresh, home_loop, refreshed);
		pool_submit(&space->work);
	}
	return will_do;
}

static void add(struct wire_space *sum, const struct wire_space *part)
{
	sum->blocks += part->blocks * part->block_size / sum->block_size;
	sum->free_blocks += part->free_blocks * part->block_size / sum->block_size;
	sum->available_blocks += part->available_blocks * part->block_size / sum->block_size;
	sum->files += part->files;
	sum->free_files += part->free_files;
}

bool spaces_sum(struct catalog *catalog, const struct access *access, uint64_t asked_at,
		uint64_t now, struct wire_space *sum)
{
	dev_t counted[EXPORTS_MAX];
	unsigned count = 0;
	bool complete = true;

	*sum = (struct wire_space){ .block_size = SPACE_BLOCK_SIZE };
	catalog_for_each(export, catalog) {
		struct whole whole;
		bool wanted = true;

		if (export->stream || !export_opens_to(export, access))
			continue;
		complete &= get_whole(catalog, export, asked_at, now, &whole);
		for (unsigned i = 0; complete && wanted && whole.is_tree && i < count; i++)
			wanted = counted[i] != whole.device;
		if (wanted)
			add(sum, &whole.figures);
		if (wanted && whole.is_tree)
			counted[count++] = whole.device;
	}
	return complete;
}
