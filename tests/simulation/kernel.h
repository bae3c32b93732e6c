/*
 * A model of the kernel's side of FUSE, after fs/fuse in Linux 6.1 and 6.12: the caches of names,
 * attributes and pages, and each place where a thread can stall between two steps. Its tree is one
 * directory of small files and of symlinks to them. Only processes (process.h) may make its system
 * calls.
 */
#pragma once

#include "client/fs/state.h"

#define MODEL_PAGE ((size_t)getpagesize())
#define MODEL_PAGES 8
#define MODEL_NAMES 2
#define MODEL_NAMES_MAX 4
#define MODEL_COUNT_BITS 4
#define MODEL_DIRECTORY "d" /* its files are "0", "1" and so on */

struct inode;

struct credentials {
	pid_t thread;
	bool owner; /* of everything; else it is judged by the bits for others */
};

struct open_file {
	struct inode *inode;
	uint64_t handle;
	bool direct;
};

extern struct channel kernel_channel;
extern struct kernel_counts {
	uint64_t second_tries, voided_replies, stores, kept_caches, forgets;
} kernel_counts;

void kernel_begin(struct fs *fs);
/* Forgets what nobody uses. After the last process, that is everything. */
void kernel_shrink(void);

/* As a bind mount holds a file. */
struct inode *kernel_bind(const struct credentials *who, unsigned name);
void kernel_unbind(struct inode *inode);

/* These return what the system call would, or a negative errno. @bound replaces @name. */
int kernel_open(const struct credentials *who, unsigned name, struct inode *bound,
		struct open_file *file);
ssize_t kernel_read(const struct credentials *who, struct open_file *file, char *buffer,
		    size_t length, uint64_t offset);
/* As sendfile() or a mapping: through the page cache, and up to the size that the kernel holds. */
ssize_t kernel_read_pages(const struct credentials *who, struct open_file *file, char *buffer,
			  size_t length, uint64_t offset);
/* As memory pressure does, to the pages that are not locked. */
void kernel_evict_pages(struct open_file *file);
int kernel_fstat(const struct credentials *who, struct open_file *file);
/* As lstat(), of the directory itself for MODEL_NAMES_MAX. Gives the seconds of the mtime. */
int64_t kernel_lstat(const struct credentials *who, unsigned name);
/* Lists the directory, and gives how often each name came, in MODEL_COUNT_BITS each. */
int kernel_list(const struct credentials *who);
void kernel_close(const struct credentials *who, struct open_file *file);
