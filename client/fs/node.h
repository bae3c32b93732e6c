/*
 * The inodes that the kernel holds. One stands for a name in a directory, an identity and, for a
 * regular file, a version: a changed file gets a new inode and with it an empty page cache and the
 * right size, which an OPEN reply could not give it. Any thread may call, for an inode that a
 * request in progress pins.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <uthash.h>

#include "client/fs/ending.h"
#include "proto/wire.h"

struct inode {
	struct wire_identity identity;
	uint64_t number, version;
	_Atomic uint64_t size;     /* as the kernel last heard it */
	_Atomic uint64_t readable; /* the largest size yet, where READs end */
	uint16_t type;
	bool drive;
	atomic_bool proven;          /* its page cache is known to hold this version */
	bool doubtful;               /* it has been open while unsettled; under the open lock */
	atomic_bool outdated;        /* the server has shown another version */
	atomic_bool unreadable;      /* in part, so it no longer comes whole with its open */
	_Atomic pid_t withheld_from; /* a directory: who last got names in it without attributes */
	atomic_uint streamed_files;  /* a directory: how many in a row were read from their start */
	struct file *file;           /* while it is open; see open.c */

	/* Under the table's lock. */
	bool current;        /* what its name leads to */
	uint64_t references; /* the kernel's lookups, its opens and its children */
	struct ending ending;
	UT_hash_handle hh;

	/* Together, the key. */
	struct inode *parent;
	char name[];
};

struct inodes {
	pthread_mutex_t lock;
	struct inode *root, *current, *superseded;
	atomic_size_t count;
	size_t count_at_peak;
	struct wire_attributes unsettled[256]; /* a ring of the latest such files */
	unsigned unsettled_count;
};

/* @path, on the server, is the root's name. */
int inodes_init(struct inodes *inodes, const char *path, const struct wire_attributes *attributes);
void inodes_destroy(struct inodes *inodes);
/* Returns freed memory to the system once the table has shrunk a lot. One thread only. */
void inodes_trim(struct inodes *inodes);

/* The inode for what @name now is, with one more lookup counted. NULL without memory. */
struct inode *inode_link(struct inodes *inodes, struct inode *parent, const char *name,
			 size_t length, const struct wire_attributes *attributes);
/* Keeps it as one more lookup would. */
void inode_hold(struct inodes *inodes, struct inode *inode);
void inode_forget(struct inodes *inodes, struct inode *inode, uint64_t lookups);

/* What a recent lookup found, if the file had just changed then. */
bool inode_recall(struct inodes *inodes, const struct inode *inode,
		  struct wire_attributes *attributes);

/* False if @name is known as something other than a file whose pages we could use. */
bool inode_lacks_data(struct inodes *inodes, struct inode *parent, const char *name);

bool inode_has_version(const struct inode *inode, const struct wire_attributes *attributes);

/*
 * The path of @inode on the server, or of @name within it. Returns its length; writes unless NULL.
 */
size_t inode_path(const struct inode *inode, const char *name, char *path);
