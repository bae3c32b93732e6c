/* The table of inodes, keyed by parent and name. A node ID is the inode's address. */
#include "client/fs/node.h"

#include <errno.h>
#include <malloc.h>
#include <sys/stat.h>

#include "proto/base/clock.h"
#include "proto/base/hash.h"

#define TRIM_THRESHOLD 4096

/* A drive's times say nothing of its contents, which are never cached beyond one open anyway. */
static uint64_t version_of(const struct wire_attributes *attributes)
{
	const int64_t facts[] = { (int64_t)attributes->size, attributes->modified.seconds,
				  attributes->modified.nanoseconds, attributes->changed.seconds,
				  attributes->changed.nanoseconds };

	if (!S_ISREG(attributes->mode))
		return 0;
	return hash64(0, facts, attributes->flags & WIRE_DRIVE ? sizeof(facts[0]) : sizeof(facts));
}

bool inode_has_version(const struct inode *inode, const struct wire_attributes *attributes)
{
	return wire_same_identity(&inode->identity, &attributes->identity) &&
	       inode->type == (attributes->mode & S_IFMT) &&
	       inode->version == version_of(attributes) &&
	       (!S_ISREG(inode->type) || inode->size == attributes->size);
}

static struct inode *create(struct inode *parent, const char *name, size_t length,
			    const struct wire_attributes *attributes)
{
	struct inode *inode = calloc(1, sizeof(*inode) + length + 1);

	if (!inode)
		return NULL;
	inode->identity = attributes->identity;
	inode->number = attributes->inode;
	inode->version = version_of(attributes);
	inode->size = inode->readable = attributes->size;
	inode->type = attributes->mode & S_IFMT;
	inode->drive = attributes->flags & WIRE_DRIVE;
	inode->parent = parent;
	memcpy(inode->name, name, length);
	return inode;
}

int inodes_init(struct inodes *inodes, const char *path, const struct wire_attributes *attributes)
{
	pthread_mutex_init(&inodes->lock, NULL);
	inodes->root = create(NULL, path, strlen(path), attributes);
	return inodes->root ? 0 : -ENOMEM;
}

static void free_table(struct inode *table)
{
	struct inode *inode = table, *next;

	HASH_CLEAR(hh, table);
	for (; inode; inode = next) {
		next = inode->hh.next;
		free(inode);
	}
}

void inodes_destroy(struct inodes *inodes)
{
	free_table(inodes->current);
	free_table(inodes->superseded);
	free(inodes->root);
}

void inodes_trim(struct inodes *inodes)
{
	size_t count = inodes->count;

	inodes->count_at_peak = MAX(inodes->count_at_peak, count);
	if (inodes->count_at_peak - count >= MAX(TRIM_THRESHOLD, count / 2)) {
		malloc_trim(0);
		inodes->count_at_peak = count;
	}
}

/* It lives on for those who have it open, under a key that nobody looks for. */
static void supersede(struct inodes *inodes, struct inode *inode)
{
	HASH_DEL(inodes->current, inode);
	inode->current = false;
	HASH_ADD_KEYPTR_BYHASHVALUE(hh, inodes->superseded, inode, 0,
				    (uintptr_t)inode / sizeof(*inode), inode);
}

/* Needs the lock. */
static struct inode *find(struct inodes *inodes, struct inode *parent, const char *name,
			  size_t length)
{
	size_t key_length = sizeof(struct inode *) + length;
	char key[sizeof(struct inode *) + WIRE_NAME_MAX];
	struct inode *inode;

	memcpy(key, &parent, sizeof(struct inode *));
	memcpy(key + sizeof(struct inode *), name, length);
	HASH_FIND(hh, inodes->current, key, key_length, inode);
	return inode;
}

bool inode_lacks_data(struct inodes *inodes, struct inode *parent, const char *name)
{
	const struct inode *inode;
	bool lacks;

	pthread_mutex_lock(&inodes->lock);
	inode = find(inodes, parent, name, strlen(name));
	lacks = !inode || (S_ISREG(inode->type) && !inode->proven && !inode->unreadable);
	pthread_mutex_unlock(&inodes->lock);
	return lacks;
}

bool inode_recall(struct inodes *inodes, const struct inode *inode,
		  struct wire_attributes *attributes)
{
	bool found = false;

	pthread_mutex_lock(&inodes->lock);
	for (size_t i = 0; i < ARRAY_SIZE(inodes->unsettled) && !found; i++) {
		*attributes = inodes->unsettled[i];
		found = inode_has_version(inode, attributes);
	}
	pthread_mutex_unlock(&inodes->lock);
	return found;
}

struct inode *inode_link(struct inodes *inodes, struct inode *parent, const char *name,
			 size_t length, const struct wire_attributes *attributes)
{
	struct inode *inode;

	pthread_mutex_lock(&inodes->lock);
	inode = find(inodes, parent, name, length);
	if (inode && !inode_has_version(inode, attributes)) {
		supersede(inodes, inode);
		inode = NULL;
	}
	if (!inode && (inode = create(parent, name, length, attributes))) {
		HASH_ADD_KEYPTR(hh, inodes->current, &inode->parent,
				sizeof(struct inode *) + length, inode);
		inode->current = true;
		parent->references++;
		inodes->count++;
	}
	if (inode && inode->references++)
		ending_told(&inode->ending, attributes->size, 0, clock_now());
	if (S_ISREG(attributes->mode) && !(attributes->flags & (WIRE_SETTLED | WIRE_DRIVE)))
		inodes->unsettled[inodes->unsettled_count++ % ARRAY_SIZE(inodes->unsettled)] =
			*attributes;
	pthread_mutex_unlock(&inodes->lock);
	return inode;
}

void inode_hold(struct inodes *inodes, struct inode *inode)
{
	pthread_mutex_lock(&inodes->lock);
	inode->references++;
	pthread_mutex_unlock(&inodes->lock);
}

void inode_forget(struct inodes *inodes, struct inode *inode, uint64_t lookups)
{
	pthread_mutex_lock(&inodes->lock);
	while (inode->parent && !(inode->references -= lookups)) {
		struct inode **table = inode->current ? &inodes->current : &inodes->superseded;
		struct inode *parent = inode->parent;

		/* NOLINTNEXTLINE(*NullDereference): the table holds this inode */
		HASH_DEL(*table, inode);
		free(inode);
		inodes->count--;
		inode = parent;
		lookups = 1;
	}
	pthread_mutex_unlock(&inodes->lock);
}

/* Parents and names never change, and a child keeps its parent, so this needs no lock. */
size_t inode_path(const struct inode *inode, const char *name, char *path)
{
	size_t length =
		inode->parent ? inode_path(inode->parent, inode->name, path) : strlen(inode->name);

	if (path && !inode->parent)
		memcpy(path, inode->name, length + 1);
	if (!name)
		return length;
	if (length && path)
		path[length] = '/';
	length += length != 0;
	if (path)
		memcpy(path + length, name, strlen(name) + 1);
	return length + strlen(name);
}
