/* As a directory's own offset does, a place names the position of the name that comes next. */
#include "server/export/order.h"

#include <endian.h>
#include <errno.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LAST_HASH (INT64_MAX - 1)
#define PLACE_SHIFT (WIRE_PLACE_MIN - 1)

struct sorted_name {
	uint64_t hash;
	struct name_copy {
		uint64_t inode;
		unsigned char type;
		char name[];
	} * copy;
};

/*
 * The upper 31 bits of a hash become the lowest of its place. telldir() cuts a place down to those
 * in a 32-bit program, which then gets what ext4 itself would give it. The hash's last bit is lost.
 */
static uint64_t place_of_hash(uint64_t hash)
{
	return MAX((uint64_t)((uint32_t)hash >> 1) << 32 | hash >> 32, WIRE_PLACE_MIN);
}

static uint64_t hash_at(uint64_t place)
{
	return (place & INT32_MAX) << 32 | place >> 32 << 1;
}

static uint64_t rotate(uint64_t word, unsigned bits)
{
	return word << bits | word >> (64 - bits);
}

static void sip_round(uint64_t *state)
{
	state[0] += state[1];
	state[2] += state[3];
	state[1] = rotate(state[1], 13) ^ state[0];
	state[3] = rotate(state[3], 16) ^ state[2];
	state[2] += state[1];
	state[0] = rotate(state[0], 32) + state[3];
	state[1] = rotate(state[1], 17) ^ state[2];
	state[3] = rotate(state[3], 21) ^ state[0];
	state[2] = rotate(state[2], 32);
}

/*
 * SipHash-1-3 with a key of zeros, since names whose CRCs collide are easy to make. Mounts hold
 * places across upgrades of the server, so it never changes.
 */
static uint64_t hash_name(const char *name, size_t length)
{
	uint64_t state[] = { 0x736f6d6570736575, 0x646f72616e646f6d, 0x6c7967656e657261,
			     0x7465646279746573 };

	for (size_t at = 0; at <= length; at += sizeof(uint64_t)) {
		uint64_t word = 0;

		memcpy(&word, name + at, MIN(length - at, sizeof(word)));
		word = le64toh(word) | (length - at < sizeof(word) ? (uint64_t)length << 56 : 0);
		state[3] ^= word;
		sip_round(state);
		state[0] ^= word;
	}
	state[2] ^= 0xff;
	for (unsigned i = 0; i < 3; i++)
		sip_round(state);
	return MIN((state[0] ^ state[1] ^ state[2] ^ state[3]) >> 2 << 1, LAST_HASH - 2);
}

static int compare(const void *left, const void *right)
{
	const struct sorted_name *one = left, *other = right;

	if (one->hash != other->hash)
		return one->hash < other->hash ? -1 : 1;
	return strcmp(one->copy->name, other->copy->name);
}

static size_t size_of(const char *name)
{
	return 2 * sizeof(struct sorted_name) + sizeof(struct name_copy) + strlen(name) + 1;
}

static void drop_last(struct sorted_names *sorted)
{
	struct name_copy *copy = sorted->names[--sorted->count].copy;

	sorted->size -= size_of(copy->name);
	free(copy);
}

void sorted_begin(struct sorted_names *sorted, uint64_t place)
{
	*sorted = (struct sorted_names){ .from = hash_at(place) };
}

void sorted_finish(struct sorted_names *sorted)
{
	if (sorted->count)
		qsort(sorted->names, sorted->count, sizeof(*sorted->names), compare);
}

int sorted_add(struct sorted_names *sorted, const struct found_name *found, size_t most)
{
	size_t length = strlen(found->name);
	uint64_t hash = hash_name(found->name, length);
	struct name_copy *copy;

	if (hash < sorted->from || (sorted->beyond && hash >= sorted->beyond))
		return 0;
	if (sorted->count == sorted->capacity) {
		size_t capacity = MAX(2 * sorted->capacity, 64);
		struct sorted_name *names = reallocarray(sorted->names, capacity, sizeof(*names));

		if (!names)
			return -ENOMEM;
		sorted->names = names;
		sorted->capacity = capacity;
	}
	copy = malloc(sizeof(*copy) + length + 1);
	if (!copy)
		return -ENOMEM;
	*copy = (struct name_copy){ found->inode, found->type };
	memcpy(copy->name, found->name, length + 1);
	sorted->names[sorted->count++] = (struct sorted_name){ hash, copy };
	sorted->size += size_of(found->name);
	if (sorted->count < most)
		return 0;
	/* The upper half is left to the next batch. */
	sorted_finish(sorted);
	sorted->beyond = MAX(sorted->names[sorted->count / 2].hash, sorted->names->hash + 2);
	while (sorted->names[sorted->count - 1].hash >= sorted->beyond)
		drop_last(sorted);
	return 0;
}

bool sorted_next(struct sorted_names *sorted, struct found_name *found)
{
	const struct sorted_name *name;
	uint64_t following;

	if (sorted->next == sorted->count)
		return false;
	name = &sorted->names[sorted->next];
	/* A name that was replaced during the scan may have come twice. */
	while (++sorted->next < sorted->count && !compare(name, &sorted->names[sorted->next]))
		continue;
	following = sorted->next < sorted->count ? sorted->names[sorted->next].hash
						 : sorted->beyond ?: LAST_HASH;
	*found = (struct found_name){ name->copy->inode, place_of_hash(following), name->copy->type,
				      name->copy->name };
	return true;
}

void sorted_reset(struct sorted_names *sorted)
{
	while (sorted->count)
		drop_last(sorted);
	free(sorted->names);
	*sorted = (struct sorted_names){};
}

static int read_name(struct order *order, struct found_name *found)
{
	const struct dirent *entry;

	do {
		errno = 0;
		entry = readdir(order->directory);
		if (!entry)
			return -errno;
	} while (!wire_name_valid(entry->d_name, strlen(entry->d_name)));
	*found = (struct found_name){ entry->d_ino, 0, entry->d_type, entry->d_name };
	if (order->kind == ORDER_OWN_HASHES)
		found->place = place_of_hash(entry->d_off);
	else if (order->kind == ORDER_OWN_OFFSETS)
		found->place = MIN((uint64_t)entry->d_off + PLACE_SHIFT, INT64_MAX);
	return 1;
}

static int scan(struct order *order)
{
	struct sorted_names *sorted = &order->sorted;
	struct found_name found = { .name = "" };
	int result;

	if (order->scanned) {
		uint64_t from = sorted->beyond;

		sorted_reset(sorted);
		sorted->from = from;
		rewinddir(order->directory);
	}
	order->scanned = true;
	while ((result = read_name(order, &found)) > 0) {
		result = sorted_add(sorted, &found, order->batch_max);
		if (result)
			break;
	}
	sorted_finish(sorted);
	return result;
}

int order_next(struct order *order, struct found_name *found)
{
	int error = 0;

	if (order->kind != ORDER_SORTED)
		return read_name(order, found);
	while (!error && !sorted_next(&order->sorted, found)) {
		if (order->scanned && !order->sorted.beyond)
			return 0;
		error = scan(order);
	}
	return error ?: 1;
}

static int seek(struct order *order, uint64_t place)
{
	int fd = dirfd(order->directory);
	struct statfs system;
	uint64_t offset;

	if (fstatfs(fd, &system))
		return -errno;
	switch ((uint32_t)system.f_type) {
	case EXT4_SUPER_MAGIC:
		/* ext4_dir_llseek() shows whether its offsets are hashes. */
		order->kind =
			lseek(fd, 0, SEEK_END) == INT64_MAX ? ORDER_OWN_HASHES : ORDER_OWN_OFFSETS;
		break;
	case XFS_SUPER_MAGIC:
	case BTRFS_SUPER_MAGIC:
		order->kind = ORDER_OWN_OFFSETS;
		break;
	default:
		order->kind = ORDER_SORTED;
		sorted_begin(&order->sorted, place);
		return 0;
	}
	offset = order->kind == ORDER_OWN_HASHES ? hash_at(place) : place - MIN(place, PLACE_SHIFT);
	return lseek(fd, (off_t)offset, SEEK_SET) < 0 ? -errno : 0;
}

int order_open(struct order *order, const char *path, bool placed, uint64_t place)
{
	int error;

	*order = (struct order){ opendir(path), .batch_max = ORDER_BATCH_MAX };
	if (!order->directory)
		return -errno;
	error = placed ? seek(order, place) : 0;
	if (error)
		order_close(order);
	return error;
}

void order_close(struct order *order)
{
	sorted_reset(&order->sorted);
	closedir(order->directory);
}
