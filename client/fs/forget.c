/*
 * Three ways, of which the first that works is taken:
 *
 * - FUSE_NOTIFY_PRUNE, from Linux 6.18 on, drops the given nodes unless they are in use.
 * - A remount that changes nothing drops all that is not in use (reconfigure_super()). It takes
 *   CAP_SYS_ADMIN. It also gets at directories that only their missing names hold.
 * - FUSE_NOTIFY_INVAL_ENTRY drops a name even if it is in use, detaches what is mounted on it, and
 *   makes getcwd() fail below it. So it spares directories, open files and all that mounts name.
 */
#include "client/fs/forget.h"

#include <errno.h>
#include <sys/stat.h>

#include "client/fs/mounts.h"

#define BATCH 256

/* Goes round the table twice. The first time it spares files that may have pages in the cache. */
struct sweep {
	struct fs *fs;
	uint64_t *hand;
	uint64_t wanted, lap, steps;
};

static bool goes_on(const struct sweep *sweep)
{
	return sweep->wanted && sweep->steps < 2 * sweep->lap;
}

/* Needs the lock of the tables. Takes one step, and returns the node there if it may go. */
static const struct node *step(struct sweep *sweep)
{
	const struct node *node = table_next(&sweep->fs->tables.nodes, *sweep->hand);

	*sweep->hand = node ? node->record.number : 0;
	sweep->steps++;
	if (sweep->fs->stopping)
		sweep->wanted = 0;
	if (!sweep->wanted || !node || !node->parent || node->references != node->lookups)
		return NULL;
	return node->may_have_pages && sweep->steps <= sweep->lap ? NULL : node;
}

static void prune(struct sweep *sweep)
{
	struct fs *fs = sweep->fs;
	uint64_t numbers[BATCH];

	while (goes_on(sweep)) {
		unsigned count = 0;

		lock_take(&fs->tables.lock);
		for (unsigned i = 0; i < BATCH && goes_on(sweep); i++) {
			const struct node *node = step(sweep);

			if (node) {
				numbers[count++] = node_number(node);
				sweep->wanted--;
			}
		}
		lock_drop(&fs->tables.lock);
		if (count)
			notify_prune(fs->channel, numbers, count);
	}
}

static void drop_files(struct sweep *sweep)
{
	struct fs *fs = sweep->fs;
	struct mounted_names mounted;
	char name[WIRE_NAME_MAX + 1];

	if (mounted_names_gather(&mounted))
		return;
	while (goes_on(sweep)) {
		const struct node *node;
		uint64_t parent = 0;

		lock_take(&fs->tables.lock);
		node = step(sweep);
		if (node && node->current && !S_ISDIR(node->type) &&
		    !mounted_names_have(&mounted, node->name)) {
			parent = node->parent;
			memcpy(name, node->name, node->name_length + 1);
			sweep->wanted--;
		}
		lock_drop(&fs->tables.lock);
		if (parent)
			notify_drop_name(fs->channel, parent, name);
	}
	mounted_names_destroy(&mounted);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the sweep moves it */
void forget_names(struct fs *fs, uint64_t *hand, double part, bool urgent)
{
	bool can_prune = notify_prune(fs->channel, NULL, 0) != -EINVAL;
	struct sweep sweep = { fs, hand };

	if ((urgent || !can_prune) && mounts_shrink(fs->device))
		return;
	lock_take(&fs->tables.lock);
	sweep.lap = fs->tables.nodes.count + 1;
	lock_drop(&fs->tables.lock);
	sweep.wanted = (uint64_t)(part * (double)sweep.lap);
	(can_prune ? prune : drop_files)(&sweep);
}
