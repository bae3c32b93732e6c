/* What the operations of a file system share, and what each of its workers has to itself. */
#pragma once

#include "client/cache/reader.h"
#include "client/fs/budget.h"
#include "client/fs/habits.h"
#include "client/fs/node.h"
#include "client/fs/watchdog.h"

#define OPEN_LOCKS 64

#define THREADS_LIMIT (4U << 20) /* the kernel's PID_MAX_LIMIT */

struct known_space {
	uint64_t node;
	struct wire_space space;
};

/* What outlives the process beside the tables. It has no pointers, and starts as zeros. */
struct fs_estate {
	char root_path[WIRE_PATH_MAX + 1];
	bool maps_direct_io; /* the kernel can mmap a file that bypasses the page cache */
	uint64_t started_at;
	char token[32]; /* for the report */

	/* Under the lock of the tables. */
	struct wire_attributes root_attributes;
	uint64_t above_root; /* the fold of the permissions on the server's way to the root */
	uint64_t attributes_above_root; /* and that of the attributes */
	struct known_space spaces[256]; /* the root's is the first */
	uint64_t stale_for[4096];       /* as the next, by thread */
	uint64_t stale_at;              /* when a call was last answered with ESTALE */
	/* See access.c. Only the pages of threads that were sent back are ever touched. */
	uint64_t sent_back_at[THREADS_LIMIT];
};

struct fs {
	struct fs_estate *estate;
	struct client *client;
	const struct options *options;
	struct channel *channel;
	bool kernel_judges; /* it checks the permissions of callers: the mount is root's */
	uid_t owner;
	gid_t group;
	dev_t device; /* of the mount */

	struct host host;
	struct sizing sizing;
	struct cache cache;
	struct tables tables;
	struct watchdog watchdog;
	struct habits habits;
	struct budget budget;
	struct lock open_locks[OPEN_LOCKS];
	struct cache_file *_Atomic parked[256]; /* see store.h */
	struct fs_worker *workers;
	unsigned worker_count;
	struct renewal *renewal; /* the first worker's */

	/* Under the lock of the tables. */
	struct list overdue; /* see outage.c */
	atomic_uint overdue_count;
	int64_t survey_debt;
	atomic_uint surveys;
	_Atomic uint64_t expired_at; /* the latest of any node */
	struct list awaiting_resizes;
	unsigned resizes;
	bool stopping;
	struct list inherited; /* see takeover.c */
};

/* Workers are alike. Each has a queue, and answers whatever request it completes. */
struct fs_worker {
	struct fs *fs;
	struct loop loop;
	struct fetcher fetcher;
	struct waiting_list *waiting;
	unsigned sleepers; /* calls that wait for a timer */
	struct timer tick;
};

static inline struct lock *open_lock(struct fs *fs, const struct node *node)
{
	return &fs->open_locks[node->identity.bytes[0] % OPEN_LOCKS];
}

/* Whether the ordinary reads of a drive, or of a file in a tree, bypass the page cache. */
static inline bool bypasses_page_cache(const struct fs *fs, bool drive)
{
	if (fs->options->cache == CACHE_AUTO)
		return drive && fs->estate->maps_direct_io;
	return fs->options->cache == CACHE_NONE;
}
