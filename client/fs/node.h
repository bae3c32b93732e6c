/*
 * What the kernel holds: nodes and handles. A node is a name in a directory, an identity and,
 * unless it is a directory, a version. So a changed file gets a new node, and with it an empty page
 * cache and the right size, which an OPEN reply could not give it. Any thread may call, for a node
 * that a reference or a request of the kernel pins.
 */
#pragma once

#include "client/cache/lock.h"
#include "client/fs/kept.h"
#include "client/fs/table.h"
#include "proto/wire.h"

#define ROOT_NODE 1

struct node {
	struct record record;
	uint64_t parent; /* 0 for the root */
	struct wire_identity identity;
	uint64_t inode, version;
	uint16_t type;
	uint8_t name_length;
	bool drive;

	/* Under the lock of the tables, although the atomic ones may be read without. */
	bool current : 1;      /* it is what its name leads to */
	bool outdated : 1;     /* the server has shown another version */
	bool refused : 1;      /* an open was sent back for that, to look the name up again */
	bool name_expired : 1; /* the kernel has been made to look it up again */
	bool has_xattrs : 1, has_acl : 1;
	bool resizing : 1;
	bool expiring : 1;       /* its permissions have changed, and the kernel may not know */
	atomic_bool name_cached; /* the kernel may open it without a lookup */
	uint64_t lookups;        /* the kernel's; never fewer than it counts */
	uint64_t references;     /* those, and our calls, handles and children */
	uint64_t next_in_bucket;
	uint64_t noted_permissions, noted_at, xattr_version; /* of the latest reply to the kernel */

	/* Likewise; see access.c. */
	uint64_t permissions; /* the server's, as last found to cover all that is granted */
	uint64_t expired_at;
	_Atomic uint64_t confirming_since; /* or 0 */
	struct grant {
		uint32_t owner, group;
		uint16_t bits;
		bool unclear; /* it takes an ACL, or several owners, to say */
	} granted;            /* by any permissions that the kernel has heard since the expiry */

	/* Likewise; see resize.c. */
	atomic_bool cut;
	_Atomic uint64_t size, size_at; /* the latest that the server has shown, and when */
	_Atomic uint64_t readable;
	uint64_t told, mending_to;

	/* Under the open lock; see open.c. */
	_Atomic uint64_t pages_version, drop;
	_Atomic uint64_t permit; /* see store.c, as for these: */
	atomic_uint stores;
	atomic_uint opens;
	atomic_bool may_have_pages;

	/* Guesses. */
	atomic_bool unreadable;           /* a file: in part, so it no longer comes with its open */
	_Atomic uint8_t files_read_whole; /* a directory: how many in a row */
	_Atomic pid_t withheld_from; /* a directory: who last got names in it without attributes */
	char name[];
};

/* In a directory's record, behind the name, so that df needs no server after a takeover either. */
struct last_seen {
	_Atomic uint64_t at; /* 0 while they are being written */
	struct wire_attributes attributes;
};

/* What is remembered of a directory; see recall.c. */
struct known_directory {
	struct wire_attributes attributes;
	uint64_t seen_at;               /* the server had those at this time or later */
	struct shared_listing *listing; /* of just that version, or NULL */

	/* Guesses; see survey.c. */
	uint64_t surveyed_at;
	unsigned lookups; /* since then */
	bool attributes_wanted;
};

/* Each is NULL until there is something to hold. */
struct node_local {
	union {
		struct open_node *open;            /* a regular file's; under the open lock */
		struct known_directory *directory; /* the rest is under the lock of the tables */
		struct symlink_target *target;
	};
	struct xattrs *xattrs;
};

/* An open file or directory. Its local is one pointer: a file's direct reader, or a listing. */
struct handle {
	struct record record;
	uint64_t node;
	uint64_t opened_by; /* the request */
	uint64_t renew_at;  /* a file's; under the lock of the tables */
	uint64_t drop;      /* the node's, if its open dropped the pages */
	_Atomic uid_t user; /* who has read it first, for the report */
	bool presumed;      /* to be read from the start, through the page cache */
	bool unchecked;     /* a directory opened without the server: its first names must show */
	uint64_t judged_by; /* these permissions, which the kernel held then */
};

struct tables {
	struct lock lock;
	struct table nodes, handles;
	struct node *root;
	char *root_path;   /* on the server */
	uint64_t *buckets; /* of the current nodes, by parent and name */
	size_t bucket_count;
	struct kept_listings kept;
};

struct table_files {
	int nodes, handles;
};

/* Destroy them even if this fails. */
int tables_init(struct tables *tables, const char *root_path, const struct wire_attributes *root);
/*
 * Likewise, with the files of a process that has ended. It counts the references anew, without the
 * handles that were @never_given to the kernel.
 */
int tables_adopt(struct tables *tables, const struct table_files *files, const char *root_path,
		 bool (*never_given)(const struct handle *handle, void *context), void *context);
/* No handle may be left. */
void tables_destroy(struct tables *tables);

struct node *node_find(const struct tables *tables, uint64_t number);
uint64_t node_number(const struct node *node);
struct node *node_parent(const struct tables *tables, const struct node *node);
struct node_local *node_local(const struct tables *tables, const struct node *node);
struct last_seen *node_last_seen(const struct node *directory);
/* The path on the server of @node, or of @name in it. Returns its length; writes unless NULL. */
size_t node_path(const struct tables *tables, const struct node *node, const char *name,
		 char *path);

/* Needs the lock. What @name led to when it was last looked up, or NULL. */
struct node *node_named(const struct tables *tables, const struct node *parent, const char *name);
/* The node for what @name was at @asked_at or later, with one more lookup. NULL without memory.
 */
struct node *node_link(struct tables *tables, struct node *parent, const char *name,
		       const struct wire_attributes *attributes, uint64_t asked_at);
/* Needs the lock. The kernel is about to hear @attributes, which it asked for at @asked_at. */
void node_note(struct tables *tables, struct node *node, const struct wire_attributes *attributes,
	       uint64_t asked_at);
/* Needs the lock. The server has shown @size in answer to a request of @sent_at. */
void node_note_size(struct node *node, uint64_t size, uint64_t sent_at);
/* Needs the lock. From now on the kernel grants no more than @attributes do. */
void node_set_permissions(struct node *node, const struct wire_attributes *attributes);
/* Needs the lock. The kernel may have missed a reply, so nothing is known of what it grants. */
void node_doubt_permissions(struct node *node);
/* Needs the lock. Whether @attributes deny anybody what the kernel may have granted. */
bool node_grants_more(const struct node *node, const struct wire_attributes *attributes);
bool node_has_version(const struct node *node, const struct wire_attributes *attributes);
void node_hold(struct tables *tables, struct node *node);
/* Needs the lock. */
void node_put(struct tables *tables, struct node *node, uint64_t references);
void node_release(struct tables *tables, struct node *node, uint64_t references);
void node_forget(struct tables *tables, struct node *node, uint64_t lookups);

/* It holds its node. NULL without memory. */
struct handle *handle_create(struct tables *tables, struct node *node, uint64_t opened_by,
			     uint64_t renew_at);
void handle_destroy(struct tables *tables, struct handle *handle);
void **handle_local(const struct tables *tables, const struct handle *handle);
