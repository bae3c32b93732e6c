/*
 * The records are written so that each is safe at any moment: a node promises something only once
 * that is so, and takes it back before it ends. What is left to mend is what reaches into the
 *kernel.
 *
 * A thread of the old process may still be there, waiting for a page whose READ we have yet to
 *answer:
 *
 *	old:  fuse_notify_store() waits ... killed ......................... stores, ends
 *	new:                                       takes over, answers READ
 *
 * So its stores and resizes count as under way until that process is gone.
 */
#include "client/fs/takeover.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/fs/access.h"
#include "client/fs/open.h"
#include "client/fs/resize.h"

struct inherited {
	struct work work;
	struct list entry;
	struct fs *fs;
	struct node *node; /* held */
	bool resizing;
};

static int inherit(struct fs *fs, struct node *node)
{
	struct inherited *inherited = malloc(sizeof(*inherited));

	if (!inherited)
		return -ENOMEM;
	*inherited = (struct inherited){ .fs = fs, .node = node, .resizing = node->resizing };
	list_append(&fs->inherited, &inherited->entry);
	node->references++;
	node->stores = 1;
	if (node->resizing) {
		node->may_have_pages = true;
		node->pages_version = 0;
	}
	return 0;
}

static int mend_nodes(struct fs *fs)
{
	table_for_each(node, &fs->tables.nodes, struct node) {
		node->opens = 0;
		fs->expired_at = MAX(fs->expired_at, node->expired_at);
		if (node->expiring)
			access_finish_expiry(fs, node);
		if ((node->stores || node->resizing) && inherit(fs, node))
			return -ENOMEM;
	}
	return 0;
}

static int reopen_files(struct fs *fs)
{
	char path[WIRE_PATH_MAX + 1]; /* or it could not have been opened */

	table_for_each(handle, &fs->tables.handles, struct handle) {
		struct node *node = node_find(&fs->tables, handle->node);

		if (S_ISDIR(node->type))
			continue;
		node_path(&fs->tables, node, NULL, path);
		if (open_enter(fs, node, path))
			return -ENOMEM;
		handle->renew_at = 0; /* the last renewal may not have been sent */
	}
	return 0;
}

int takeover_begin(struct fs *fs, const struct table_files *files,
		   bool (*unanswered)(const struct handle *handle, void *context), void *context)
{
	int error = tables_adopt(&fs->tables, files, fs->estate->root_path, unanswered, context);

	for (unsigned i = 0; i < fs->worker_count; i++)
		fs->workers[i].fetcher.queue->unattended = true;
	return error ?: mend_nodes(fs) ?: reopen_files(fs);
}

static void release(struct inherited *inherited)
{
	struct fs *fs = inherited->fs;

	lock_take(&fs->tables.lock);
	inherited->node->stores--;
	resize_wake_all(fs);
	node_put(&fs->tables, inherited->node, 1);
	lock_drop(&fs->tables.lock);
}

static void finish_resize(struct work *work)
{
	struct inherited *inherited = container_of(work, struct inherited, work);

	resize_finish_inherited(inherited->fs, inherited->node);
	release(inherited);
}

static void finished(struct task *task)
{
	free(container_of(task, struct inherited, work.finished));
}

void takeover_end(struct fs *fs, struct loop *home)
{
	struct inherited *inherited;

	while ((inherited = list_pop(&fs->inherited, struct inherited, entry))) {
		if (!inherited->resizing) {
			release(inherited);
			free(inherited);
			continue;
		}
		lock_take(&fs->tables.lock);
		fs->resizes++;
		lock_drop(&fs->tables.lock);
		work_init(&inherited->work, 0, finish_resize, home, finished);
		pool_submit(&inherited->work);
	}
}
