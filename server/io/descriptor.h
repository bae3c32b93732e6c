/*
 * Open files and drives, found by identity. The table is a cache that all threads share: a miss
 * only makes the client open the file again. Any thread may call.
 */
#pragma once

#include "server/export/describe.h"

enum read_method {
	READ_DIRECT,
	READ_BUFFERED, /* through io_uring, where the file system has no direct I/O */
	READ_INLINE, /* with pread, from a file system in memory, where io_uring would use a thread
		      */
};

/* How to cut a read so that the kernel need not. */
struct geometry {
	uint32_t alignment;
	uint32_t piece_size; /* a power of two */
	uint32_t chunk_size; /* no piece may cross a multiple of this on the drive; 0 if there is
				none */
	uint64_t start;      /* of the partition on its drive */
};

/* Constant once it is in the table, but for the atomics. */
struct descriptor {
	struct wire_identity identity;
	uint64_t export_id;
	int fd;
	enum read_method method;
	struct geometry geometry;
	uint64_t device_size; /* 0 unless it is a block device */

	dev_t device;
	uint64_t inode;
	atomic_uint references;
	atomic_bool forgotten; /* no longer in the table: do not keep it either */
	_Atomic uint64_t used_at;
	UT_hash_handle hh;
};

void descriptors_init(unsigned limit);
void descriptors_destroy(void);
/* Closes those that nobody holds and nobody has used since @before. May block. */
void descriptors_expire(uint64_t before);
/* Forgets those whose export @catalog does not have. May block. */
void descriptors_forget_removed(const struct catalog *catalog);
unsigned descriptors_count(void);

/* Both return a reference. @path_fd is O_PATH; with @quick, -EAGAIN instead of blocking. */
int descriptor_open(const struct export *export, int path_fd, const struct description *description,
		    bool quick, struct descriptor **descriptor);
struct descriptor *descriptor_find(const struct wire_identity *identity);

struct descriptor *descriptor_hold(struct descriptor *descriptor);
void descriptor_release(struct descriptor *descriptor);
/* Makes the next read open it afresh. */
void descriptor_forget(struct descriptor *descriptor);
