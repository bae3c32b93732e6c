/*
 * A worker's reads from drives: an io_uring with the worker's arena and its busiest files
 * registered. Create and destroy it anywhere; between those, only the worker's thread calls.
 */
#pragma once

#include "proto/base/arena.h"
#include "proto/base/loop.h"
#include "server/io/descriptor.h"

/* A slot holds one block of a file, with each byte at its offset within that block. */
#define SLOT_SIZE WIRE_BLOCK_SIZE

struct disk;

struct disk_read {
	struct descriptor *descriptor; /* the caller's reference */
	uint64_t offset;
	uint32_t length; /* within one block; on completion, less only at the end of the file */
	unsigned slot;   /* lent until done() */
	int error;
	void (*done)(struct disk_read *read); /* may come from within disk_read() */

	/* The disk's own. */
	struct disk_file *file;
	unsigned pieces, retries;
	uint32_t end;
};

/* -ENOMEM: the memlock limit does not cover the arena. */
int disk_create(struct disk **disk, struct loop *loop, const struct arena *arena,
		unsigned file_limit, struct failure *failure);
/* Binds the ring to the calling thread. */
void disk_start(struct disk *disk);
/* No read may be in flight. */
void disk_destroy(struct disk *disk);

/* descriptor_find(), without a lock for files that this disk has read lately. */
struct descriptor *disk_find(struct disk *disk, const struct wire_identity *identity);
/* Lets go of files that have not been read since @before. */
void disk_expire(struct disk *disk, uint64_t before);

void disk_read(struct disk *disk, struct disk_read *read);

/* How much of the range from @offset to @end the next request to the kernel may cover. */
static inline uint32_t disk_piece(const struct geometry *geometry, uint64_t offset, uint64_t end)
{
	uint64_t length = MIN(end - offset, geometry->piece_size - offset % geometry->piece_size);

	if (geometry->chunk_size)
		length = MIN(length, geometry->chunk_size -
					     (geometry->start + offset) % geometry->chunk_size);
	return length;
}
