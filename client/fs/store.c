/*
 * fuse_notify_store() overwrites valid pages and can extend the file, and nothing orders it with
 *the dropping of pages. An old piece that was stored after a drop would stay for good. So whoever
 * drops pages or changes the size first takes the node's permit away, and waits for its stores:
 *
 *	store:  stores++, permit is still mine?, write, stores--
 *	open:   permit = 0, stores == 0?, reply without KEEP_CACHE, new permit
 *
 * A file's bytes must also be of the settled version that its other pages have. A drive has no
 * version, but loses its pages at each open, so a stored one lasts no longer than one that was
 *read.
 */
#include "client/fs/store.h"

#include "client/fs/resize.h"

struct permit store_permit(const struct node *node)
{
	return (struct permit){ node_number(node),
				node->drive || node->pages_version ? node->permit : 0 };
}

bool store_revoke(struct node *node)
{
	node->permit = 0;
	return !node->stores;
}

void store_allow(struct node *node, uint64_t number)
{
	node->permit = number;
}

/* A node that is not outdated has never been resized, so the kernel has the size that we have. */
static bool may_store(const struct node *node, struct permit permit, const struct request *fetched)
{
	return node->permit == permit.number && !node->outdated &&
	       fetched->offset + fetched->received <= node->readable &&
	       (node->drive ||
		(fetched->reply.version && fetched->reply.version == node->pages_version));
}

static bool store(struct fills *fills, struct permit permit, const struct request *fetched)
{
	struct fs *fs = container_of(fills, struct fs, cache.fills);
	struct node *node;
	bool stored;

	lock_take(&fs->tables.lock);
	node = node_find(&fs->tables, permit.file);
	if (node) {
		node->references++;
		node->stores++;
	}
	stored = node && may_store(node, permit, fetched);
	lock_drop(&fs->tables.lock);
	if (!node)
		return false;

	stored = stored && !notify_store(fs->channel, permit.file, fetched->offset, fetched->buffer,
					 fetched->received);
	lock_take(&fs->tables.lock);
	if (!--node->stores)
		resize_wake_all(fs);
	node_put(&fs->tables, node, 1);
	lock_drop(&fs->tables.lock);
	return stored;
}

void stores_init(struct fs *fs)
{
	fs->cache.fills.store = store;
}

static struct cache_file *_Atomic *place_of(struct fs *fs, const struct node *node)
{
	return &fs->parked[wire_mix(0, node_number(node)) % ARRAY_SIZE(fs->parked)];
}

void store_park(struct fs *fs, const struct node *node, struct cache_file *file)
{
	if (cache_file_planned_for(file))
		file = atomic_exchange(place_of(fs, node), file);
	if (file)
		cache_file_release(file);
}

struct cache_file *store_unpark(struct fs *fs, const struct node *node)
{
	struct cache_file *_Atomic *place = place_of(fs, node);
	struct cache_file *file = node->permit && *place ? atomic_exchange(place, NULL) : NULL;

	if (!file || cache_file_planned_for(file) == node_number(node))
		return file;
	file = atomic_exchange(place, file);
	if (file)
		cache_file_release(file);
	return NULL;
}

void stores_destroy(struct fs *fs)
{
	for (size_t i = 0; i < ARRAY_SIZE(fs->parked); i++) {
		if (fs->parked[i])
			cache_file_release(fs->parked[i]);
	}
}
