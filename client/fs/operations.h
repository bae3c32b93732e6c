/*
 * The operations, by the file that has them. Each runs on a worker and never blocks. It answers
 * @caller through the channel, now or later.
 */
#pragma once

#include "client/fs/state.h"

/* lookup.c */
void fs_lookup(struct fs_worker *worker, const struct caller *caller, struct node *parent,
	       const char *name);
void fs_readlink(struct fs_worker *worker, const struct caller *caller, struct node *node);

/* attributes.c */
void fs_getattr(struct fs_worker *worker, const struct caller *caller, struct node *node);
void fs_statfs(struct fs_worker *worker, const struct caller *caller, struct node *node);

/* xattr.c. Without a name, it lists them. */
void fs_getxattr(struct fs_worker *worker, const struct caller *caller, struct node *node,
		 const char *name, size_t size);

/* open.c */
void fs_open(struct fs_worker *worker, const struct caller *caller, struct node *node,
	     unsigned flags);
void fs_close_file(struct fs *fs, struct handle *handle);

/* read.c */
void fs_read(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
	     const struct fuse_read_in *in);
void fs_lseek(struct fs_worker *worker, const struct caller *caller, struct node *node,
	      const struct fuse_lseek_in *in);

/* directory.c */
void fs_opendir(struct fs_worker *worker, const struct caller *caller, struct node *node,
		unsigned flags);
void fs_readdirplus(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
		    const struct fuse_read_in *in);
void fs_ioctl(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
	      const struct fuse_ioctl_in *in);
void fs_close_directory(struct fs *fs, struct handle *handle);
