/* STATFS. It always answers: without the server, with the last figures from there or above. */
#include "client/fs/operations.h"
#include "client/fs/outage.h"
#include "proto/base/hash.h"

#define USUAL_BLOCK_SIZE 4096

static struct known_space *place_of(struct fs *fs, const struct node *node)
{
	uint64_t number = node_number(node);
	size_t others = ARRAY_SIZE(fs->estate->spaces) - 1;

	assert(lock_held(&fs->tables.lock));
	return &fs->estate->spaces[node->parent ? 1 + hash64(0, &number, sizeof(number)) % others
						: 0];
}

/* The directory of all exports has their sum, which says nothing of any one. */
static struct wire_space last_space(struct fs *fs, const struct node *node)
{
	do {
		if (place_of(fs, node)->node == node_number(node))
			return place_of(fs, node)->space;
		node = node_parent(&fs->tables, node);
	} while (node && (node->parent || *fs->tables.root_path));
	return (struct wire_space){};
}

static void reply_space(struct call *call, const struct wire_space *space)
{
	struct fuse_statfs_out out = {
		{ space->blocks, space->free_blocks, space->available_blocks, space->files,
		  space->free_files, .bsize = space->block_size ?: USUAL_BLOCK_SIZE,
		  .frsize = space->block_size ?: USUAL_BLOCK_SIZE, .namelen = WIRE_NAME_MAX }
	};

	reply_data(call->fs->channel, &call->waiter.caller, &out, sizeof(out));
}

static bool reply_last_space(struct call *call)
{
	struct wire_space space;

	lock_take(&call->fs->tables.lock);
	space = last_space(call->fs, call->node);
	lock_drop(&call->fs->tables.lock);
	reply_space(call, &space);
	return true;
}

/* A server that has no figures either gives no block size. */
static void found_space(struct call *call)
{
	const struct wire_space *space = &call->request.reply.space;
	struct fs *fs = call->fs;

	if (call->request.error && call->node->parent) {
		call_fail(call, call->request.error);
		return;
	}
	if (call->request.error || !space->block_size) {
		reply_last_space(call);
	} else {
		lock_take(&fs->tables.lock);
		*place_of(fs, call->node) = (struct known_space){ node_number(call->node), *space };
		lock_drop(&fs->tables.lock);
		reply_space(call, space);
	}
	call_destroy(call, call->worker);
}

void fs_statfs(struct fs_worker *worker, const struct caller *caller, struct node *node)
{
	struct call *call = call_create(worker, caller, sizeof(*call), node, NULL);

	if (!call || outage_answers(call, node_number(node), WIRE_STATFS, reply_last_space))
		return;
	call->request = request_about(node, WIRE_STATFS, call->path);
	call_send(call, found_space);
}
