/*
 * Gives the kernel a new size for an inode that it already has.
 *
 * The page with a file's old end is cached with zeros behind that end. Told of a larger size, the
 * kernel takes it before it drops that page, and meanwhile other readers get the zeros. So we drop
 * it first, and then raise the size by storing the new last byte. Both wait for any READ of their
 * pages, which only a worker can answer, so they take a thread of their own. They keep to the end
 * of the file, since a thread that is killed in that wait holds the mount up until `umount -f`.
 */
#pragma once

#include <fuse_lowlevel.h>

#include "client/fs/node.h"

struct asker;
struct mount;

struct resize {
	fuse_req_t request; /* pins the inode */
	struct inode *inode;
	struct wire_attributes attributes;
	/* Answers the request, on any thread. */
	void (*answer)(struct mount *mount, struct resize *resize);
	struct fuse_file_info info; /* for answer() */
};

/* On a worker. Calls answer(), perhaps later and with a copy, or else answers with an error. */
void resize_start(struct resize *resize);

/* Has the kernel ask for the attributes when it next needs them. Any thread may call. */
void resize_expire(struct mount *mount, struct inode *inode);

/* To the kernel, the end of an asynchronous direct read is news of the size too. */
void resize_note_direct_read(struct mount *mount, struct inode *inode, pid_t thread);

/*
 * A READ for the page cache has found the file cut at @end. True if it may say so; see ending.h.
 * Needs the lock of the inodes, until it has said so.
 */
bool resize_admit_cut(struct inode *inode, const struct asker *asker, uint64_t offset,
		      uint64_t length, uint64_t end);

/* Waits for those under way, and lets no more start. The workers must still be running. */
void resizes_finish(struct mount *mount);
