/*
 * What the client's path is compared with: a file system whose reads are all answered from the same
 * huge page. It has a direct_io file, "drive", and for any name that starts with a size, a file of
 * that size that stays in the page cache. Any other name is a folder. It ends when it is unmounted.
 */
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/arena.h"
#include "proto/base/hash.h"

/* A file's inode number is its size. Those of folders lie above the drive's. */
#define DRIVE_INODE (1024 * GIB)
#define TRUSTED_SECONDS 3600

static struct arena memory;

static struct stat attributes_of(fuse_ino_t inode)
{
	if (inode != FUSE_ROOT_ID && inode <= DRIVE_INODE)
		return (struct stat){ .st_ino = inode,
				      .st_mode = S_IFREG | 0400,
				      .st_size = (off_t)inode };
	return (struct stat){ .st_ino = inode, .st_mode = S_IFDIR | 0500 };
}

static fuse_ino_t inode_of(fuse_ino_t parent, const char *name)
{
	if (isdigit(*name))
		return strtoull(name, NULL, 10);
	return strcmp(name, "drive") ? hash64(parent, name, strlen(name)) | 2 * DRIVE_INODE
				     : DRIVE_INODE;
}

static void look_up(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	fuse_ino_t inode = inode_of(parent, name);
	struct fuse_entry_param entry = {
		.ino = inode,
		.attr = attributes_of(inode),
		.attr_timeout = TRUSTED_SECONDS,
		.entry_timeout = TRUSTED_SECONDS,
	};

	if (inode <= FUSE_ROOT_ID)
		fuse_reply_err(request, ENOENT);
	else
		fuse_reply_entry(request, &entry);
}

static void get_attributes(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	struct stat attributes = attributes_of(inode);

	fuse_reply_attr(request, &attributes, TRUSTED_SECONDS);
}

static void open_file(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	info->direct_io = inode == DRIVE_INODE;
	info->keep_cache = true;
	fuse_reply_open(request, info);
}

static void read_file(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
		      struct fuse_file_info *info)
{
	fuse_reply_buf(request, memory.base + offset % MIB, MIN(size, MIB));
}

static void *serve(void *session)
{
	fuse_session_loop(session);
	return NULL;
}

int main(int argc, char **argv)
{
	static const struct fuse_lowlevel_ops operations = {
		.lookup = look_up,
		.getattr = get_attributes,
		.open = open_file,
		.read = read_file,
	};
	struct fuse_args arguments = FUSE_ARGS_INIT(1, argv);
	struct fuse_session *session;
	pthread_t thread;

	if (argc != 3)
		errx(2, "usage: bare-fuse THREADS DIR");
	if (arena_create(&memory, HUGE_PAGE_SIZE, NUMA_NODE_ANY))
		errx(1, "out of memory");
	session = fuse_session_new(&arguments, &operations, sizeof(operations), NULL);
	if (!session || fuse_session_mount(session, argv[2]))
		return 1;
	for (long more = strtol(argv[1], NULL, 10) - 1; more > 0; more--) {
		if (pthread_create(&thread, NULL, serve, session))
			errx(1, "cannot start a thread");
	}
	serve(session);
	return 0;
}
