/* Goes through the handles, a batch at a time. What the server has closed is opened again. */
#include "client/fs/renew.h"

#include <errno.h>
#include <stdlib.h>

/* More wait for their next renewal, so that a hung export cannot pile them up. */
#define REOPENS_MAX 1024

struct renewal {
	struct request request;
	struct fs *fs;
	bool busy;
	unsigned reopens;
	uint64_t last_handle, nodes[WIRE_RENEW_MAX];
	struct wire_identity identities[WIRE_RENEW_MAX];
};

int renew_init(struct fs *fs)
{
	fs->renewal = calloc(1, sizeof(*fs->renewal));
	if (fs->renewal)
		fs->renewal->fs = fs;
	return fs->renewal ? 0 : -ENOMEM;
}

void renew_destroy(struct fs *fs)
{
	free(fs->renewal);
}

static void reopened(struct request *request)
{
	((struct renewal *)request->context)->reopens--;
	free(request);
}

static void reopen(struct renewal *renewal, uint64_t number)
{
	const struct tables *tables = &renewal->fs->tables;
	const struct node *node = renewal->reopens < REOPENS_MAX ? node_find(tables, number) : NULL;
	struct request *request =
		node ? malloc(sizeof(*request) + node_path(tables, node, NULL, NULL) + 1) : NULL;

	assert(lock_held(&tables->lock));
	if (!request)
		return;
	node_path(tables, node, NULL, (char *)(request + 1));
	*request = (struct request){ WIRE_OPEN,        WIRE_SAME_FILE,
				     node->identity,   .path = (char *)(request + 1),
				     .done = reopened, .context = renewal };
	renewal->reopens++;
	queue_submit(renewal->fs->workers->fetcher.queue, request);
}

static void renewed(struct request *request);

static void send_batch(struct renewal *renewal)
{
	struct fs *fs = renewal->fs;
	uint64_t now = fs->workers->loop.now;
	struct handle *handle;
	unsigned count = 0;

	assert(lock_held(&fs->tables.lock));
	while (count < WIRE_RENEW_MAX &&
	       (handle = table_next(&fs->tables.handles, renewal->last_handle))) {
		renewal->last_handle = handle->record.number;
		if (handle->renew_at > now)
			continue;
		handle->renew_at = now + fs->client->hold_time / 3;
		renewal->nodes[count] = handle->node;
		renewal->identities[count++] = node_find(&fs->tables, handle->node)->identity;
	}
	renewal->busy = count;
	renewal->request =
		(struct request){ WIRE_RENEW, .path = "", .identities = renewal->identities,
				  .identity_count = count, .done = renewed };
	if (count)
		queue_submit(fs->workers->fetcher.queue, &renewal->request);
}

static void renewed(struct request *request)
{
	struct renewal *renewal = container_of(request, struct renewal, request);

	renewal->busy = false;
	if (request->error)
		return;
	lock_take(&renewal->fs->tables.lock);
	for (unsigned i = 0; i < request->identity_count; i++) {
		if (request->reply.position >> i & 1)
			reopen(renewal, renewal->nodes[i]);
	}
	send_batch(renewal);
	lock_drop(&renewal->fs->tables.lock);
}

void renew_start(struct fs *fs)
{
	if (fs->renewal->busy)
		return;
	fs->renewal->last_handle = 0;
	lock_take(&fs->tables.lock);
	send_batch(fs->renewal);
	lock_drop(&fs->tables.lock);
}
