/* The tables of nodes and handles, and the index of names. */
#include "client/fs/node.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "proto/base/clock.h"
#include "proto/base/hash.h"

#define FIRST_BUCKETS 1024
#define READ_AND_SEARCH 0555

_Static_assert(sizeof(struct node) + WIRE_NAME_MAX + 1 + sizeof(struct last_seen) <=
		       TABLE_RECORD_MAX,
	       "a node is one record");

/* Without the ctime, which a new link moves too. A drive's times say nothing of its contents. */
static uint64_t version_of(const struct wire_attributes *attributes)
{
	uint64_t version = wire_mix(attributes->permissions, attributes->size);

	if (S_ISDIR(attributes->mode))
		return 0;
	if (attributes->flags & WIRE_DRIVE)
		return version;
	return wire_mix(wire_mix(version, attributes->modified.seconds),
			attributes->modified.nanoseconds);
}

bool node_has_version(const struct node *node, const struct wire_attributes *attributes)
{
	return wire_same_identity(&node->identity, &attributes->identity) &&
	       node->type == (attributes->mode & S_IFMT) && node->version == version_of(attributes);
}

struct node *node_find(const struct tables *tables, uint64_t number)
{
	return number == ROOT_NODE ? tables->root : table_find(&tables->nodes, number);
}

uint64_t node_number(const struct node *node)
{
	return node->parent ? node->record.number : ROOT_NODE;
}

struct node *node_parent(const struct tables *tables, const struct node *node)
{
	return node_find(tables, node->parent);
}

struct node_local *node_local(const struct tables *tables, const struct node *node)
{
	return table_local(&tables->nodes, &node->record);
}

static size_t size_with_name(size_t length)
{
	return round_up(offsetof(struct node, name) + length + 1, _Alignof(struct last_seen));
}

struct last_seen *node_last_seen(const struct node *directory)
{
	assert(S_ISDIR(directory->type));
	return (struct last_seen *)((char *)directory + size_with_name(directory->name_length));
}

/* Puts @name in front of what starts at @end, and returns where that starts. */
static size_t prepend(char *path, size_t end, const char *name, size_t length)
{
	if (end > length)
		path[end - length - 1] = '/';
	memcpy(path + end - length, name, length);
	return end - MIN(end, length + 1);
}

/* Parents and names never change, and a child keeps its parent, so this needs no lock. */
size_t node_path(const struct tables *tables, const struct node *node, const char *name, char *path)
{
	size_t root = strlen(tables->root_path), length = root + (name ? 1 + strlen(name) : 0), end;

	for (const struct node *each = node; each->parent; each = node_parent(tables, each))
		length += 1 + each->name_length;
	length -= length && !root;
	if (!path)
		return length;
	path[length] = '\0';
	end = name ? prepend(path, length, name, strlen(name)) : length;
	for (; node->parent; node = node_parent(tables, node))
		end = prepend(path, end, node->name, node->name_length);
	memcpy(path, tables->root_path, root);
	return length;
}

static uint64_t *bucket_of(const struct tables *tables, uint64_t parent, const char *name)
{
	return &tables->buckets[hash64(wire_mix(0, parent), name, strlen(name)) %
				tables->bucket_count];
}

static void enter_name(struct tables *tables, struct node *node)
{
	uint64_t *bucket = bucket_of(tables, node->parent, node->name);

	node->current = true;
	node->next_in_bucket = *bucket;
	*bucket = node->record.number;
}

static void remove_name(struct tables *tables, struct node *node)
{
	uint64_t *place = bucket_of(tables, node->parent, node->name);

	while (*place != node->record.number)
		place = &node_find(tables, *place)->next_in_bucket;
	*place = node->next_in_bucket;
	node->current = false;
}

/* Without memory for more buckets, their chains just get longer. */
static void spread_names(struct tables *tables)
{
	uint64_t *buckets = calloc(2 * tables->bucket_count, sizeof(*buckets));

	if (!buckets)
		return;
	free(tables->buckets);
	tables->buckets = buckets;
	tables->bucket_count *= 2;
	table_for_each(node, &tables->nodes, struct node) {
		if (node->current)
			enter_name(tables, node);
	}
}

struct node *node_named(const struct tables *tables, const struct node *parent, const char *name)
{
	struct node *node = node_find(tables, *bucket_of(tables, node_number(parent), name));

	assert(lock_held(&tables->lock));
	while (node && (node->parent != node_number(parent) || strcmp(node->name, name) != 0))
		node = node_find(tables, node->next_in_bucket);
	return node;
}

static struct grant grant_of(const struct wire_attributes *attributes)
{
	return (struct grant){ attributes->owner, attributes->group,
			       attributes->mode & READ_AND_SEARCH,
			       attributes->flags & WIRE_HAS_ACL };
}

static struct grant grant_of_both(struct grant one, struct grant other)
{
	one.unclear |= other.unclear || one.owner != other.owner || one.group != other.group;
	one.bits |= other.bits;
	return one;
}

void node_set_permissions(struct node *node, const struct wire_attributes *attributes)
{
	node->permissions = attributes->permissions;
	node->granted = grant_of(attributes);
}

void node_doubt_permissions(struct node *node)
{
	node->permissions = 0;
	node->granted.unclear = true;
}

bool node_grants_more(const struct node *node, const struct wire_attributes *attributes)
{
	struct grant both = grant_of_both(node->granted, grant_of(attributes));

	return node->permissions != attributes->permissions &&
	       (both.unclear || both.bits != grant_of(attributes).bits);
}

void node_note(struct tables *tables, struct node *node, const struct wire_attributes *attributes,
	       uint64_t asked_at)
{
	uint64_t xattr_version = wire_mix(wire_version(attributes), attributes->permissions);

	assert(lock_held(&tables->lock));
	node->outdated |= node->parent && !node_has_version(node, attributes);
	/* The kernel drops a reply that it asked for before an expiry. */
	if (asked_at <= node->expired_at)
		return;
	if (node->permissions != attributes->permissions)
		node->permissions = 0;
	node->granted = grant_of_both(node->granted, grant_of(attributes));
	node->noted_permissions = attributes->permissions;
	node->noted_at = asked_at == NEVER ? node->noted_at : asked_at;
	node->has_xattrs = attributes->flags & WIRE_HAS_XATTRS;
	node->has_acl = attributes->flags & WIRE_HAS_ACL;
	if (node->xattr_version != xattr_version) {
		table_free(&tables->nodes, node_local(tables, node)->xattrs);
		node_local(tables, node)->xattrs = NULL;
	}
	node->xattr_version = attributes->flags & WIRE_SETTLED ? xattr_version : 0;
}

/* Replies overtake each other, so a smaller size counts only if it was asked for later. */
void node_note_size(struct node *node, uint64_t size, uint64_t sent_at)
{
	if (size > node->size || sent_at > node->size_at) {
		node->size = size;
		node->size_at = clock_now();
	}
}

static struct node *create(struct tables *tables, uint64_t parent, const char *name,
			   const struct wire_attributes *attributes, uint64_t asked_at)
{
	size_t length = strlen(name);
	size_t behind = S_ISDIR(attributes->mode) ? sizeof(struct last_seen) : 0;
	struct node *node = table_add(&tables->nodes, size_with_name(length) + behind);

	if (!node)
		return NULL;
	node->parent = parent;
	node->identity = attributes->identity;
	node->inode = attributes->inode;
	node->version = version_of(attributes);
	node->type = attributes->mode & S_IFMT;
	node->drive = attributes->flags & WIRE_DRIVE;
	node_set_permissions(node, attributes);
	node->has_xattrs = attributes->flags & WIRE_HAS_XATTRS;
	node->has_acl = attributes->flags & WIRE_HAS_ACL;
	node->told = attributes->size;
	atomic_init(&node->readable, attributes->size);
	atomic_init(&node->size, attributes->size);
	atomic_init(&node->size_at, asked_at);
	node->name_length = length;
	memcpy(node->name, name, length);
	return node;
}

struct node *node_link(struct tables *tables, struct node *parent, const char *name,
		       const struct wire_attributes *attributes, uint64_t asked_at)
{
	struct node *node;

	lock_take(&tables->lock);
	if (tables->nodes.count > tables->bucket_count)
		spread_names(tables);
	node = node_named(tables, parent, name);
	/* The old one lives on, without its name, for those who hold it. */
	if (node && (node->outdated || !node_has_version(node, attributes))) {
		remove_name(tables, node);
		node = NULL;
	}
	if (!node && (node = create(tables, node_number(parent), name, attributes, asked_at))) {
		enter_name(tables, node);
		parent->references++;
	}
	if (node) {
		node->lookups++;
		node->references++;
		node_note(tables, node, attributes, asked_at);
	}
	lock_drop(&tables->lock);
	return node;
}

void node_hold(struct tables *tables, struct node *node)
{
	lock_take(&tables->lock);
	node->references++;
	lock_drop(&tables->lock);
}

static void free_local(struct tables *tables, const struct node *node)
{
	struct node_local *local = node_local(tables, node);

	if (S_ISDIR(node->type) && local->directory) {
		kept_drop(&tables->kept, &local->directory->listing);
		table_free(&tables->nodes, local->directory);
	} else if (S_ISLNK(node->type)) {
		table_free(&tables->nodes, local->target);
	}
	table_free(&tables->nodes, local->xattrs);
}

void node_put(struct tables *tables, struct node *node, uint64_t references)
{
	assert(lock_held(&tables->lock));
	while (node->parent && !(node->references -= references)) {
		struct node *parent = node_parent(tables, node);

		if (node->current)
			remove_name(tables, node);
		free_local(tables, node);
		table_remove(&tables->nodes, &node->record);
		node = parent;
		references = 1;
	}
}

void node_release(struct tables *tables, struct node *node, uint64_t references)
{
	lock_take(&tables->lock);
	node_put(tables, node, references);
	lock_drop(&tables->lock);
}

void node_forget(struct tables *tables, struct node *node, uint64_t lookups)
{
	lock_take(&tables->lock);
	node->lookups -= lookups;
	node_put(tables, node, lookups);
	lock_drop(&tables->lock);
}

struct handle *handle_create(struct tables *tables, struct node *node, uint64_t opened_by,
			     uint64_t renew_at)
{
	struct handle *handle;

	lock_take(&tables->lock);
	handle = table_add(&tables->handles, sizeof(*handle));
	if (handle) {
		*handle =
			(struct handle){ handle->record, node_number(node), .opened_by = opened_by,
					 .renew_at = renew_at, .user = (uid_t)-1 };
		node->references++; /* RELEASE and FORGET may reach two workers in either order */
	}
	lock_drop(&tables->lock);
	return handle;
}

void handle_destroy(struct tables *tables, struct handle *handle)
{
	struct node *node = node_find(tables, handle->node);

	lock_take(&tables->lock);
	table_remove(&tables->handles, &handle->record); /* first: it must never lack its node */
	node_put(tables, node, 1);
	lock_drop(&tables->lock);
}

void **handle_local(const struct tables *tables, const struct handle *handle)
{
	return table_local(&tables->handles, &handle->record);
}

static int start_index(struct tables *tables, const char *root_path)
{
	lock_init(&tables->lock, LOCK_TABLES);
	list_init(&tables->kept.by_use);
	tables->kept.limit = KEPT_LISTINGS_SIZE;
	tables->root_path = strdup(root_path);
	tables->bucket_count = MAX(FIRST_BUCKETS, 2 * tables->nodes.count);
	tables->buckets = calloc(tables->bucket_count, sizeof(*tables->buckets));
	return tables->root_path && tables->buckets ? 0 : -ENOMEM;
}

int tables_init(struct tables *tables, const char *root_path, const struct wire_attributes *root)
{
	int error = table_init(&tables->nodes, "nodes", sizeof(struct node_local))
			    ?: table_init(&tables->handles, "handles", sizeof(void *));

	error = start_index(tables, root_path) ?: error;
	tables->root = error ? NULL : create(tables, 0, "", root, 0);
	return error ?: tables->root ? 0 : -ENOMEM;
}

/* A node that gets its first reference takes one of its parent. */
static void count_references(struct tables *tables, struct node *node, uint64_t references)
{
	for (; references && node->parent; node = node_parent(tables, node)) {
		node->references += references;
		references = node->references == references;
	}
}

/* Nothing refers to a record that was being made or removed, so none of those is looked into. */
int tables_adopt(struct tables *tables, const struct table_files *files, const char *root_path,
		 bool (*never_given)(const struct handle *handle, void *context), void *context)
{
	int error = table_adopt(&tables->nodes, files->nodes, sizeof(struct node_local))
			    ?: table_adopt(&tables->handles, files->handles, sizeof(void *));

	error = start_index(tables, root_path) ?: error;
	if (error)
		return error;
	tables->root = table_next(&tables->nodes, 0); /* it was the first, and has not moved */
	table_for_each(node, &tables->nodes, struct node)
		node->references = 0;
	table_for_each(node, &tables->nodes, struct node)
		count_references(tables, node, node->lookups);
	table_for_each(handle, &tables->handles, struct handle) {
		if (!handle->node || !handle->opened_by || never_given(handle, context))
			table_remove(&tables->handles, &handle->record);
		else
			count_references(tables, node_find(tables, handle->node), 1);
	}
	table_for_each(node, &tables->nodes, struct node) {
		if (node != tables->root && !node->references)
			table_remove(&tables->nodes, &node->record);
		else if (node->current)
			enter_name(tables, node);
	}
	return 0;
}

void tables_destroy(struct tables *tables)
{
	for (struct node *node = tables->root ? table_next(&tables->nodes, 0) : NULL; node;
	     node = table_next(&tables->nodes, node->record.number))
		free_local(tables, node);
	table_destroy(&tables->nodes);
	table_destroy(&tables->handles);
	free(tables->buckets);
	free(tables->root_path);
}
