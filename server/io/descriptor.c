/* Opens files and drives for direct reads, and keeps the table of those that are open. */
#include "server/io/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/sysfs.h"

#define USUAL_ALIGNMENT 4096
#define EVICTION_BATCH 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct descriptor *table; /* oldest first */
static unsigned table_limit;
static int own_descriptors; /* /proc/self/fd: walking there costs as much as the rest of an open */

void descriptors_init(unsigned limit)
{
	table_limit = limit;
	own_descriptors = open("/proc/self/fd", O_PATH | O_CLOEXEC);
	/* Grow the kernel's table now: with threads running, each doubling waits for RCU. */
	close(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, limit));
}

void descriptors_destroy(void)
{
	descriptors_expire(NEVER);
	close(own_descriptors);
}

unsigned descriptors_count(void)
{
	unsigned count;

	pthread_mutex_lock(&lock);
	count = HASH_COUNT(table);
	pthread_mutex_unlock(&lock);
	return count;
}

struct descriptor *descriptor_hold(struct descriptor *descriptor)
{
	descriptor->references++;
	return descriptor;
}

void descriptor_release(struct descriptor *descriptor)
{
	if (!descriptor || --descriptor->references)
		return;
	close(descriptor->fd);
	free(descriptor);
}

/* The caller takes over the table's reference. */
static void unlist(struct descriptor *descriptor)
{
	HASH_DEL(table, descriptor);
	descriptor->forgotten = true;
}

/* Closing can block, so it happens outside the lock. Returns how many it closed. */
static unsigned evict(unsigned most, uint64_t before)
{
	struct descriptor *victims[EVICTION_BATCH], *next;
	unsigned count = 0;

	pthread_mutex_lock(&lock);
	for (struct descriptor *descriptor = table; descriptor && count < most; descriptor = next) {
		next = descriptor->hh.next;
		if (descriptor->references == 1 && descriptor->used_at < before) {
			unlist(descriptor);
			victims[count++] = descriptor;
		}
	}
	pthread_mutex_unlock(&lock);
	for (unsigned i = 0; i < count; i++)
		descriptor_release(victims[i]);
	return count;
}

void descriptors_expire(uint64_t before)
{
	while (evict(EVICTION_BATCH, before) == EVICTION_BATCH)
		;
}

struct descriptor *descriptor_find(const struct wire_identity *identity)
{
	struct descriptor *descriptor;

	pthread_mutex_lock(&lock);
	HASH_FIND(hh, table, identity, sizeof(*identity), descriptor);
	if (descriptor)
		descriptor_hold(descriptor)->used_at = clock_now();
	pthread_mutex_unlock(&lock);
	return descriptor;
}

void descriptor_forget(struct descriptor *descriptor)
{
	bool listed;

	pthread_mutex_lock(&lock);
	listed = !descriptor->forgotten;
	if (listed)
		unlist(descriptor);
	pthread_mutex_unlock(&lock);
	if (listed)
		descriptor_release(descriptor);
}

void descriptors_forget_removed(const struct catalog *catalog)
{
	const struct access unlimited = { .everything = true };
	struct descriptor *removed = NULL, *descriptor, *next;

	pthread_mutex_lock(&lock);
	for (descriptor = table; descriptor; descriptor = next) {
		next = descriptor->hh.next;
		if (!catalog_find_id(catalog, &unlimited, descriptor->export_id)) {
			unlist(descriptor);
			descriptor->hh.next = removed;
			removed = descriptor;
		}
	}
	pthread_mutex_unlock(&lock);
	for (; removed; removed = next) {
		next = removed->hh.next;
		descriptor_release(removed);
	}
}

static void enlist(struct descriptor *descriptor)
{
	struct descriptor *replaced;

	pthread_mutex_lock(&lock);
	HASH_FIND(hh, table, &descriptor->identity, sizeof(descriptor->identity), replaced);
	if (replaced)
		unlist(replaced);
	descriptor_hold(descriptor);
	HASH_ADD(hh, table, identity, sizeof(descriptor->identity), descriptor);
	pthread_mutex_unlock(&lock);
	descriptor_release(replaced);
}

/*
 * io_uring hands a read of a block device to a thread if the block layer would have to split it.
 * Each page of a registered buffer may count as a segment, even within a huge page.
 */
static void read_queue_limits(dev_t device, struct geometry *geometry)
{
	long long start, bytes, segments;
	char queue[80];

	start = sysfs_number(-1, "/sys/dev/block/%u:%u/start", major(device), minor(device));
	snprintf(queue, sizeof(queue), "/sys/dev/block/%u:%u/%squeue", major(device), minor(device),
		 start < 0 ? "" : "../");
	bytes = sysfs_number(128, "%s/max_sectors_kb", queue) * (long long)KIB;
	segments = sysfs_number(32, "%s/max_segments", queue);
	bytes = MIN(MIN(bytes, segments * getpagesize()), (long long)WIRE_BLOCK_SIZE);

	geometry->piece_size = power_of_two_within(MAX(bytes, geometry->alignment));
	geometry->chunk_size = sysfs_number(0, "%s/chunk_sectors", queue) * 512;
	geometry->start = MAX(start, 0) * 512;
}

static int open_for_reading(int path_fd, int flags)
{
	int fd = openat(own_descriptors, basename(fd_path(path_fd, "").text),
			O_RDONLY | O_CLOEXEC | flags);

	if (fd < 0)
		return -errno;
	/* O_NONBLOCK is for leases; io_uring would take it as a ban on waiting for the drive. */
	flags &= ~O_NONBLOCK;
	if (fcntl(fd, F_SETFL, flags | O_NOATIME))
		fcntl(fd, F_SETFL, flags);
	return fd;
}

/* 0 if the file takes O_DIRECT but would not honour it. */
static uint32_t direct_alignment(int fd)
{
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) ||
	    !(status.stx_mask & STATX_DIOALIGN))
		return USUAL_ALIGNMENT;
	return status.stx_dio_offset_align
		       ? MAX(status.stx_dio_offset_align, status.stx_dio_mem_align)
		       : 0;
}

static int open_best_way(struct descriptor *descriptor, int path_fd, bool in_memory, int flags)
{
	int fd = in_memory ? -EINVAL : open_for_reading(path_fd, flags | O_DIRECT);

	if (fd >= 0) {
		descriptor->geometry.alignment = direct_alignment(fd);
		if (descriptor->geometry.alignment)
			return fd;
		close(fd);
	} else if (fd != -EINVAL) {
		return fd;
	}
	descriptor->geometry.alignment = 1;
	descriptor->method = in_memory ? READ_INLINE : READ_BUFFERED;
	return open_for_reading(path_fd, flags);
}

/* An identity can outlive the kernel's object, as when a drive is plugged in again or grows. */
static bool same_object(const struct descriptor *one, const struct descriptor *other)
{
	return one->export_id == other->export_id && one->device == other->device &&
	       one->inode == other->inode && one->device_size == other->device_size;
}

static int create(const struct export *export, int path_fd, const struct descriptor *wanted,
		  bool in_memory, bool quick, struct descriptor **result)
{
	struct descriptor *descriptor = malloc(sizeof(*descriptor));
	int fd;

	if (!descriptor)
		return -ENOMEM;
	*descriptor = *wanted;
	fd = open_best_way(descriptor, path_fd, in_memory, quick ? O_NONBLOCK : 0);
	if (fd < 0) {
		free(descriptor);
		return fd;
	}
	descriptor->fd = fd;
	if (descriptor->device_size)
		read_queue_limits(descriptor->device, &descriptor->geometry);
	if (descriptor->method != READ_DIRECT &&
	    !atomic_exchange(&((struct export *)export)->buffered, true))
		log_line("%s: the file system has no direct I/O (O_DIRECT), so reads are buffered",
			 export->name);
	*result = descriptor_hold(descriptor);
	enlist(descriptor);
	return 0;
}

int descriptor_open(const struct export *export, int path_fd, const struct description *description,
		    bool quick, struct descriptor **result)
{
	const struct statx *status = &description->status;
	bool block = S_ISBLK(status->stx_mode);
	struct descriptor wanted = {
		.identity = description->attributes.identity,
		.export_id = export->id,
		.geometry.piece_size = WIRE_BLOCK_SIZE,
		.device_size = block ? description->attributes.size : 0,
		.device = block ? makedev(status->stx_rdev_major, status->stx_rdev_minor)
				: description->volume.device,
		.inode = status->stx_ino,
		.used_at = clock_now(),
	};
	struct descriptor *known = descriptor_find(&wanted.identity);

	if (known && same_object(known, &wanted)) {
		*result = known;
		return 0;
	}
	descriptor_release(known);
	if (descriptors_count() >= table_limit) {
		if (quick)
			return -EAGAIN;
		evict(MIN(EVICTION_BATCH, howmany(table_limit, 4)), NEVER);
	}
	return create(export, path_fd, &wanted, description->volume.in_memory && !block, quick,
		      result);
}
