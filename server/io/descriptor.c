/* Opens files and drives for direct reads, and keeps the table of those that are open. */
#include "server/io/descriptor.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/sysfs.h"
#include "server/export/fd_path.h"

#define USUAL_ALIGNMENT 4096
#define EVICTION_BATCH 256
#define FIRST_CAPACITY 8192
#define FIRST_RENEWAL_TIME (10 * SECOND) /* at the most, from the open */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct descriptor *table;
/* Each descriptor in the table is on one of these, the least recently used first. */
static struct list unrenewed = { &unrenewed, &unrenewed }, renewed = { &renewed, &renewed };
static atomic_uint table_limit;
static atomic_uint capacity; /* so many fit without the kernel's own table having to grow */
static _Atomic uint64_t let_go, crowded_until, last_serial;
static int own_descriptors; /* /proc/self/fd: walking there costs as much as the rest of an open */

/* With threads running, each doubling of the kernel's table waits for RCU, as no worker may. */
static void grow_to(unsigned wanted)
{
	struct rlimit files;
	int fd;

	getrlimit(RLIMIT_NOFILE, &files);
	fd = fcntl(own_descriptors, F_DUPFD_CLOEXEC, MIN(2 * (rlim_t)wanted, files.rlim_cur) - 1);
	if (fd >= 0)
		close(fd);
	capacity = wanted;
}

void descriptors_init(unsigned limit)
{
	table_limit = limit;
	own_descriptors = open("/proc/self/fd", O_PATH | O_CLOEXEC);
	grow_to(FIRST_CAPACITY);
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

bool descriptors_set_limit(unsigned limit)
{
	table_limit = limit;
	return descriptors_count() > limit;
}

uint64_t descriptors_let_go(void)
{
	return let_go;
}

struct descriptor *descriptor_hold(struct descriptor *descriptor)
{
	descriptor->references++;
	return descriptor;
}

bool descriptor_drop(struct descriptor *descriptor)
{
	return descriptor && !--descriptor->references;
}

void descriptor_close(struct descriptor *descriptor)
{
	close(descriptor->fd);
	free(descriptor);
}

void descriptor_release(struct descriptor *descriptor)
{
	if (descriptor_drop(descriptor))
		descriptor_close(descriptor);
}

/* The caller takes over the table's reference. */
static void unlist(struct descriptor *descriptor)
{
	assert(table);
	HASH_DEL(table, descriptor);
	list_remove(&descriptor->entry);
	descriptor->forgotten = true;
}

/* Needs the lock, which also keeps the lists in the order of used_at. */
static void mark_used(struct descriptor *descriptor)
{
	descriptor->used_at = clock_now();
	list_move_last(descriptor->renewed ? &renewed : &unrenewed, &descriptor->entry);
}

/*
 * Closes up to @most of @list that were last used @before, and returns how many. One that somebody
 * holds is in use, so it goes to the end and is not met again. Closing can block, so that happens
 * outside the lock.
 */
static unsigned evict(struct list *list, unsigned most, uint64_t before)
{
	struct descriptor *oldest, *first_in_use = NULL;
	struct list victims;
	unsigned count = 0;

	list_init(&victims);
	pthread_mutex_lock(&lock);
	while (count < most && (oldest = list_first(list, struct descriptor, entry)) &&
	       oldest != first_in_use && oldest->used_at < before) {
		if (oldest->references == 1) {
			unlist(oldest);
			list_append(&victims, &oldest->entry);
			count++;
		} else {
			mark_used(oldest);
			first_in_use = first_in_use ?: oldest;
		}
	}
	pthread_mutex_unlock(&lock);
	while ((oldest = list_pop(&victims, struct descriptor, entry)))
		descriptor_release(oldest);
	return count;
}

static void report_crowding(void)
{
	log_unless_repeated(
		"too many open files, so closing some that clients have open; their "
		"reads fail if they are renamed or deleted; raise the limit of open files");
}

/* Many at a time, so that the next opens need not come to the pool; but no renewed one in vain. */
static bool make_room(void)
{
	crowded_until = clock_now() + FIRST_RENEWAL_TIME;
	if (evict(&unrenewed, MIN(EVICTION_BATCH, howmany(table_limit, 4)), NEVER))
		return true;
	if (!evict(&renewed, 1, NEVER))
		return false;
	let_go++;
	report_crowding();
	return true;
}

void descriptors_expire(uint64_t before)
{
	while (evict(&unrenewed, EVICTION_BATCH, before) + evict(&renewed, EVICTION_BATCH, before))
		;
	while (descriptors_count() > table_limit && make_room())
		;
}

struct descriptor *descriptor_find(const struct wire_identity *identity)
{
	struct descriptor *descriptor;

	pthread_mutex_lock(&lock);
	HASH_FIND(hh, table, identity, sizeof(*identity), descriptor);
	if (descriptor)
		mark_used(descriptor_hold(descriptor));
	pthread_mutex_unlock(&lock);
	return descriptor;
}

void descriptor_touch(struct descriptor *descriptor)
{
	pthread_mutex_lock(&lock);
	if (!descriptor->forgotten)
		mark_used(descriptor);
	pthread_mutex_unlock(&lock);
}

uint64_t descriptors_renew(const struct wire_identity *identities, unsigned count,
			   const struct catalog *catalog, const struct access *access)
{
	uint64_t missing = 0;

	pthread_mutex_lock(&lock);
	for (unsigned i = 0; i < count; i++) {
		struct descriptor *descriptor;

		HASH_FIND(hh, table, &identities[i], sizeof(*identities), descriptor);
		if (descriptor && catalog_find_id(catalog, access, descriptor->export_id)) {
			descriptor->renewed = true;
			mark_used(descriptor);
		} else {
			missing |= UINT64_C(1) << i;
		}
	}
	pthread_mutex_unlock(&lock);
	/* Only now does it show that a file which went before its first renewal was open. */
	if (missing && clock_now() < crowded_until)
		report_crowding();
	return missing;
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
	if (replaced) {
		descriptor->renewed = replaced->renewed;
		unlist(replaced);
	}
	list_init(&descriptor->entry);
	mark_used(descriptor_hold(descriptor));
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
	descriptor->serial = ++last_serial;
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
		.in_tree = export->kind == EXPORT_TREE,
		.local = description->volume.local,
	};
	struct descriptor *known = descriptor_find(&wanted.identity);
	unsigned count;

	if (known && same_object(known, &wanted)) {
		*result = known;
		return 0;
	}
	descriptor_release(known);
	count = descriptors_count();
	if (quick && count >= MIN(table_limit, capacity))
		return -EAGAIN;
	if (count >= table_limit)
		make_room();
	else if (count >= capacity)
		grow_to(2 * count);
	return create(export, path_fd, &wanted, description->volume.in_memory && !block, quick,
		      result);
}
