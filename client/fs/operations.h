/*
 * The FUSE operations, by the file that has them. Each runs on a worker and never blocks on the
 * server.
 */
#pragma once

#include "client/fuse/mount.h"

/* names.c */
void operation_lookup(fuse_req_t request, fuse_ino_t parent, const char *name);
void operation_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups);
void operation_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void operation_readlink(fuse_req_t request, fuse_ino_t id);
void operation_statfs(fuse_req_t request, fuse_ino_t id);

/* Fills in an entry that was true @age ago, and counts a lookup. Its ino stays 0 without memory. */
void entry_fill(struct mount *mount, struct fuse_entry_param *entry, struct inode *parent,
		const char *name, size_t length, const struct wire_attributes *attributes,
		uint64_t age);

/* open.c */
void operation_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void operation_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
		     struct fuse_file_info *info);
void operation_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);

/* read.c */
void operation_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *info);

/* directory.c */
void operation_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void operation_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
			   struct fuse_file_info *info);
void operation_ioctl(fuse_req_t request, fuse_ino_t id, unsigned command, void *argument,
		     struct fuse_file_info *info, unsigned flags, const void *input,
		     size_t input_size, size_t output_size);
