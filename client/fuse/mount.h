/* A mount and its workers: what the FUSE operations share. */
#pragma once

#include "client/cache/meter.h"
#include "client/cache/prefetch.h"
#include "client/fs/intent.h"
#include "client/fs/node.h"
#include "client/fs/walkers.h"
#include "client/fs/watchdog.h"

#define OPEN_LOCKS 64

struct mount_counters {
	MOUNT_COUNTERS(METRIC_COUNTER)
};

/* Workers are alike: each reads /dev/fuse and has a queue, and answers whatever it completes. */
struct worker {
	struct mount *mount;
	struct loop loop;
	struct queue *queue;
	struct watch requests;
	struct fuse_buf buffer;
	struct task tidy;
	struct mount_counters counters;
	pthread_t thread;
	bool started;
	struct usage usage;
};

/*
 * With so few cores that it has none of its own, the second worker still pays where there is much
 * to copy. Waking it for small requests only costs, so it takes requests only amid large reads.
 */
struct spare {
	struct worker *worker; /* or NULL */
	atomic_bool on_duty, wanted;
	struct task call;
	struct timer review;
};

struct mount {
	struct client *client;
	const struct options *options;
	struct fuse_session *session;
	bool maps_direct_io; /* the kernel can mmap a file that bypasses the page cache */
	uid_t owner;
	gid_t group;
	uint64_t started_at;

	struct inodes inodes;
	struct slots slots;
	struct prefetch prefetch;
	struct watchdog watchdog;
	struct walkers walkers;
	struct intents intents;
	struct worker *workers;
	unsigned worker_count;
	struct spare spare;

	/* Of resize.c. */
	pthread_mutex_t growth_locks[OPEN_LOCKS];
	atomic_uint growing;
	atomic_bool stopping;

	pthread_mutex_t
		open_locks[OPEN_LOCKS]; /* by inode: its file, and the filling of its pages */

	pthread_mutex_t lock; /* for the rest of this group */
	struct list handles;
	struct wire_attributes root_attributes;
	struct wire_space root_space;

	/* The main thread's. */
	struct loop loop;
	struct timer tick;
};

/* An open file or directory. The kernel releases none at an unmount, so the mount lists them. */
struct handle {
	struct list entry;
	void (*destroy)(struct mount *mount, struct handle *handle);
};

/* The worker that this thread is, since libfuse passes no argument for that. */
extern __thread struct worker *this_worker;

/*
 * Mounts @client at @directory, calls @ready once the mount is usable, and serves it until it is
 * unmounted or SIGTERM, SIGINT or SIGHUP comes.
 */
int mount_run(struct client *client, const char *directory, void (*ready)(void),
	      struct failure *failure);

void handle_add(struct mount *mount, struct handle *handle);
void handle_destroy(struct mount *mount, struct handle *handle);

static inline struct inode *inode_of(const struct mount *mount, fuse_ino_t id)
{
	return id == FUSE_ROOT_ID ? mount->inodes.root : (struct inode *)(uintptr_t)id;
}
