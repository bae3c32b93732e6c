/*
 * Open files and drives, found by identity. The table is a cache that all threads share: a miss
 * only makes the client open the file again. That fails for a file that has lost its name, so
 * clients renew the files that they have open, and those are the last to go. Any thread may call.
 */
#pragma once

#include "proto/base/list.h"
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

/* Constant once it is in the table, but for the atomics and the table's own. */
struct descriptor {
	struct wire_identity identity;
	uint64_t export_id;
	int fd;
	enum read_method method;
	struct geometry geometry;
	uint64_t device_size; /* 0 unless it is a block device */
	bool in_tree;
	bool local; /* its attributes are in memory, so asking for them cannot block */
	_Atomic uint64_t probed_version; /* the last in which no writer was found */

	/* For sharing its blocks. No other descriptor ever has the same serial. */
	uint64_t serial;
	_Atomic uint64_t settled_version; /* one that the kernel says has no writer, or 0 */
	_Atomic uint64_t settled_size;
	atomic_int offers_left;
	atomic_bool has_shared;

	dev_t device;
	uint64_t inode;
	atomic_uint references;
	atomic_bool forgotten; /* no longer in the table: do not keep it either */

	/* The table's own, under its lock. */
	uint64_t used_at;
	bool renewed;
	struct list entry;
	UT_hash_handle hh;
};

void descriptors_init(unsigned limit);
void descriptors_destroy(void);
/* Returns whether the table is now too full, which descriptors_expire() mends. */
bool descriptors_set_limit(unsigned limit);
/* Closes those that nobody has used since @before, and those beyond the limit. May block. */
void descriptors_expire(uint64_t before);
/* Forgets those whose export @catalog does not have. May block. */
void descriptors_forget_removed(const struct catalog *catalog);
unsigned descriptors_count(void);
/* How many renewed files had to be closed to make room. */
uint64_t descriptors_let_go(void);
/* Returns a bit for each of @identities that is not open, or that @access does not open. */
uint64_t descriptors_renew(const struct wire_identity *identities, unsigned count,
			   const struct catalog *catalog, const struct access *access);

/* Both return a reference. @path_fd is O_PATH; with @quick, -EAGAIN instead of blocking. */
int descriptor_open(const struct export *export, int path_fd, const struct description *description,
		    bool quick, struct descriptor **descriptor);
struct descriptor *descriptor_find(const struct wire_identity *identity);

struct descriptor *descriptor_hold(struct descriptor *descriptor);
/* May block: the last close of a deleted file frees its blocks. A loop calls disk_release(). */
void descriptor_release(struct descriptor *descriptor);
/* The same in two steps. If the reference was the last, the caller owns `entry` and must close. */
bool descriptor_drop(struct descriptor *descriptor);
void descriptor_close(struct descriptor *descriptor);
/* Counts it as used now. */
void descriptor_touch(struct descriptor *descriptor);
/* Makes the next read open it afresh. */
void descriptor_forget(struct descriptor *descriptor);
