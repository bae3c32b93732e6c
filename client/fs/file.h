/* Regular files while they are open. */
#pragma once

#include "client/fuse/mount.h"

/* What all opens of an inode share. Read-ahead that is still in flight keeps it beyond the last. */
struct file {
	atomic_uint references;
	struct wire_identity identity;
	uint64_t lane;
	atomic_bool cached; /* it has been read through the page cache */

	/* Under the lock of the slots. */
	struct reader *page_cache_reader;
	struct timing timing;

	/* Under the inode's open lock. */
	unsigned opens;
	struct wire_attributes attributes; /* mode 0: not known */

	char path[];
};

struct open_file {
	struct handle handle;
	struct inode *inode;
	struct file *file;
	bool proves;                  /* its file was settled when it was opened */
	bool presumed;                /* to be read from the start, through the page cache */
	struct reader *direct_reader; /* under the lock of the slots */
};

struct file *file_hold(struct file *file);
void file_release(struct file *file);

/* Whether the ordinary reads of a drive, or of a file in a tree, bypass the page cache. */
bool file_bypasses_page_cache(const struct mount *mount, bool drive);
/* The largest file that comes whole with its open. */
size_t file_first_data_limit(const struct mount *mount);

/* Starts to read ahead for an open that is presumed, before its first read. */
void file_fetch_start(struct worker *worker, const struct open_file *open);

/* From now on, neither READs nor the pages stored at an open end before @size. */
void file_extend(struct mount *mount, struct inode *inode, uint64_t size);

/* Keep and recall the attributes of an inode that is open, for when its name has gone. */
void file_note_attributes(struct mount *mount, struct inode *inode,
			  const struct wire_attributes *attributes);
bool file_last_attributes(struct mount *mount, struct inode *inode,
			  struct wire_attributes *attributes);
