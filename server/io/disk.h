/*
 * A worker's reads from drives: an io_uring with the worker's arena and its busiest files
 * registered. Create and destroy it anywhere; between those, only the thread that has the
 * worker's loop calls.
 */
#pragma once

#include "proto/base/arena.h"
#include "proto/base/loop.h"
#include "server/io/descriptor.h"
#include "server/io/stand_in.h"

/* A slot holds one block of a file, with each byte at its offset within that block. */
#define SLOT_SIZE WIRE_BLOCK_SIZE

/* The read was given up, and its slot stays lent until disk_resume(). */
#define ESTRANDED EINPROGRESS

struct disk;

struct disk_read {
	struct descriptor *descriptor; /* the caller's reference */
	uint64_t offset;
	uint32_t length; /* within one block; on completion, less only at the end of the file */
	unsigned slot;   /* lent until done() */
	int error;
	void (*done)(struct disk_read *read); /* may come from within disk_read() */

	/* The disk's own. */
	struct list entry;
	struct io_uring *ring;
	struct disk_file *file;
	unsigned pieces, retries;
	uint32_t end;
};

/* -ENOMEM: the memlock limit does not cover the arena. */
int disk_create(struct disk **disk, struct loop *loop, struct stand_in *stand_in,
		const struct arena *arena, unsigned file_limit, struct failure *failure);
/* Binds the ring to the calling thread. */
void disk_start(struct disk *disk);
/* No read may be in flight. */
void disk_destroy(struct disk *disk);

/* descriptor_find(), without a lock for files that this disk has read lately. */
struct descriptor *disk_find(struct disk *disk, const struct wire_identity *identity);
/* descriptor_release(), with the close left to a task. */
void disk_release(struct disk *disk, struct descriptor *descriptor);
/* Lets go of files that have not been read since @before. True if a close is still to come. */
bool disk_expire(struct disk *disk, uint64_t before);

/* Only from a task that may enter a call (stand_in.h). */
void disk_read(struct disk *disk, struct disk_read *read);

/*
 * Only the worker's own thread can learn what became of the reads on its ring. So the stand-in
 * ends them with -ESTRANDED, and starts later ones on a spare ring that leaves the waiting to
 * kernel threads.
 */
void disk_divert(struct disk *disk);
/* For the worker's own thread, without the loop: waits until the ring has given all slots back. */
void disk_drain(struct disk *disk);
/* For that thread, when it has the loop again. */
void disk_resume(struct disk *disk);

/* How much of the range from @offset to @end the next request to the kernel may cover. */
static inline uint32_t disk_piece(const struct geometry *geometry, uint64_t offset, uint64_t end)
{
	uint64_t length = MIN(end - offset, geometry->piece_size - offset % geometry->piece_size);

	if (geometry->chunk_size)
		length = MIN(length, geometry->chunk_size -
					     (geometry->start + offset) % geometry->chunk_size);
	return length;
}
