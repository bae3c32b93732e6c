/* A disk that reads the real file, but late, in any order, and not where it has a bad sector. */
#include "server/io/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "server/io/read.h"
#include "tests/simulation/world.h"
#include "tests/support/chance.h"

struct disk {
	struct loop *loop;
	struct arena arena;
	unsigned in_flight, stranded;
};

struct transfer {
	struct timer timer;
	struct disk *disk;
	struct disk_read *read;
	struct loan slot;
};

int disk_create(struct disk **result, struct loop *loop, struct stand_in *stand_in,
		const struct arena *arena, unsigned file_limit, struct failure *failure)
{
	*result = malloc(sizeof(**result));
	**result = (struct disk){ loop, *arena };
	return 0;
}

void disk_start(struct disk *disk)
{
}

void disk_destroy(struct disk *disk)
{
	assert(!disk->in_flight);
	free(disk);
}

struct descriptor *disk_find(struct disk *disk, const struct wire_identity *identity)
{
	return descriptor_find(identity);
}

void disk_release(struct disk *disk, struct descriptor *descriptor)
{
	descriptor_release(descriptor);
}

bool disk_expire(struct disk *disk, uint64_t before)
{
	return false;
}

/* No stand-in is started here. */
void disk_divert(struct disk *disk)
{
	abort();
}

void disk_drain(struct disk *disk)
{
	abort();
}

void disk_resume(struct disk *disk)
{
	abort();
}

static void give_back(struct task *task)
{
	struct transfer *transfer = container_of(task, struct transfer, timer.task);
	struct disk *disk = transfer->disk;
	struct worker *worker = container_of(disk->loop, struct worker, loop);

	loan_end(&transfer->slot);
	free(transfer);
	disk->in_flight--;
	if (--disk->stranded)
		return;
	jobs_recover_slots(worker);
	jobs_wake(worker);
}

static void strand(struct transfer *transfer)
{
	transfer->disk->stranded++;
	task_init(&transfer->timer.task, give_back);
	loop_set_timer(transfer->disk->loop, &transfer->timer, clock_now() + chance_scale(SECOND));
	transfer->read->error = -ESTRANDED;
	transfer->read->done(transfer->read);
}

static void complete(struct task *task)
{
	struct transfer *transfer = container_of(task, struct transfer, timer.task);
	struct disk_read *read = transfer->read;
	char *place = (char *)transfer->slot.bytes + read->offset % SLOT_SIZE;
	ssize_t length;

	if (chance_one_in(weather.strand_rate)) {
		strand(transfer);
		return;
	}
	fcntl(read->descriptor->fd, F_SETFL, 0); /* no O_DIRECT, which would take real time */
	length = pread(read->descriptor->fd, place, read->length, (off_t)read->offset);
	if (length > 0 && weather.bad_byte && weather.bad_byte - read->offset < (size_t)length)
		length = -1;
	read->error = length < 0 ? -EIO : 0;
	read->length = MAX(length, 0);

	loan_end(&transfer->slot);
	transfer->disk->in_flight--;
	free(transfer);
	read->done(read);
}

void disk_read(struct disk *disk, struct disk_read *read)
{
	struct transfer *transfer = malloc(sizeof(*transfer));

	assert(read->slot < disk->arena.size / SLOT_SIZE);
	assert(read->length && read->offset % SLOT_SIZE + read->length <= SLOT_SIZE);
	*transfer = (struct transfer){ .disk = disk, .read = read };
	loan_begin(&transfer->slot, disk->arena.base + read->slot * SLOT_SIZE, SLOT_SIZE, false);
	disk->in_flight++;
	task_init(&transfer->timer.task, complete);
	if (weather.disk_delay) {
		loop_set_timer(disk->loop, &transfer->timer,
			       clock_now() + chance_scale(weather.disk_delay));
		return;
	}
	complete(&transfer->timer.task); /* as from a file system in memory */
}
