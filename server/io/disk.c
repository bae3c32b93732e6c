/* Direct reads through io_uring, cut into pieces that the drive takes whole. */
#include "server/io/disk.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SUBMISSION_ENTRIES 256
#define COMPLETION_ENTRIES 2048
#define SPARE_ENTRIES 32
#define RETRIES_MAX 1000

/* A file that is registered with the ring. Unused entries lead the idle list. */
struct disk_file {
	struct descriptor *descriptor;
	struct list entry;
	unsigned index, reads;
	uint64_t used_at;
	UT_hash_handle hh;
};

struct disk {
	struct io_uring ring;
	unsigned ring_pieces; /* queued and not yet reaped */
	struct loop *loop;
	struct stand_in *stand_in;
	struct watch completions; /* an eventfd, which is never read */
	struct task reaping;
	struct timer submission;
	char *slots;
	unsigned slot_count;
	struct disk_read **reads; /* by slot */
	struct list started;      /* on the ring, or inline */

	struct io_uring spare_ring;
	bool diverted;
	/* By slot: the file that the ring may yet read into it, whose number must not be reused. */
	struct descriptor **stranded;

	struct disk_file *files, *files_by_identity;
	struct list idle_files;
	struct list released; /* descriptors to close */
	struct task closing;
};

/* The user data of a request: a range within a slot. */
union piece {
	uint64_t packed;
	struct {
		uint64_t slot : 22, start : 21, length : 21;
	};
};

static void close_released(struct task *task)
{
	struct disk *disk = container_of(task, struct disk, closing);
	struct descriptor *descriptor;

	while (!disk->diverted &&
	       (descriptor = list_pop(&disk->released, struct descriptor, entry))) {
		stand_in_enter(disk->stand_in);
		descriptor_close(descriptor);
		stand_in_leave(disk->stand_in, NULL);
	}
}

void disk_release(struct disk *disk, struct descriptor *descriptor)
{
	if (!descriptor_drop(descriptor))
		return;
	list_append(&disk->released, &descriptor->entry);
	loop_defer(disk->loop, &disk->closing);
}

static void unregister_file(struct disk *disk, struct disk_file *file)
{
	HASH_DEL(disk->files_by_identity, file);
	io_uring_register_files_update(&disk->ring, file->index, &(int){ -1 }, 1);
	descriptor_touch(file->descriptor); /* its reads have bypassed the table */
	disk_release(disk, file->descriptor);
	file->descriptor = NULL;
	list_remove(&file->entry);
	list_prepend(&disk->idle_files, &file->entry);
}

static struct disk_file *find_file(struct disk *disk, const struct wire_identity *identity)
{
	struct disk_file *file;

	HASH_FIND(hh, disk->files_by_identity, identity, sizeof(*identity), file);
	if (file && file->descriptor->forgotten && !file->reads) {
		unregister_file(disk, file);
		return NULL;
	}
	return file;
}

static struct disk_file *register_file(struct disk *disk, struct descriptor *descriptor)
{
	struct disk_file *file = list_first(&disk->idle_files, struct disk_file, entry);

	if (!file)
		return NULL;
	if (file->descriptor)
		unregister_file(disk, file);
	if (io_uring_register_files_update(&disk->ring, file->index, &descriptor->fd, 1) != 1)
		return NULL;
	file->descriptor = descriptor_hold(descriptor);
	HASH_ADD_KEYPTR(hh, disk->files_by_identity, &descriptor->identity,
			sizeof(descriptor->identity), file);
	return file;
}

/* NULL leaves the read to the plain descriptor. */
static struct disk_file *use_file(struct disk *disk, const struct disk_read *read)
{
	struct disk_file *file = find_file(disk, &read->descriptor->identity);

	/*
	 * A read from the start is often a small file's only one, and would not repay registering.
	 */
	if (!file && (read->offset || read->descriptor->device_size))
		file = register_file(disk, read->descriptor);
	if (!file || file->descriptor != read->descriptor)
		return NULL;
	file->reads++;
	file->used_at = disk->loop->now;
	list_remove(&file->entry);
	return file;
}

struct descriptor *disk_find(struct disk *disk, const struct wire_identity *identity)
{
	struct disk_file *file = disk->diverted ? NULL : find_file(disk, identity);

	if (file && !file->descriptor->forgotten)
		return descriptor_hold(file->descriptor);
	return descriptor_find(identity);
}

bool disk_expire(struct disk *disk, uint64_t before)
{
	list_for_each_safe(file, &disk->idle_files, struct disk_file, entry) {
		if (!disk->diverted && file->descriptor && file->used_at < before)
			unregister_file(disk, file);
	}
	return !list_empty(&disk->released);
}

static void finish(struct disk *disk, struct disk_read *read)
{
	uint32_t start = read->offset % SLOT_SIZE;
	uint64_t device_size = read->descriptor->device_size;

	list_remove(&read->entry);
	if (read->file && !--read->file->reads)
		list_append(&disk->idle_files, &read->file->entry);
	/* A drive that is pulled out shrinks to nothing, which is no end of file. */
	if (read->end < start + read->length && read->offset - start + read->end < device_size)
		read->error = read->error ?: -EIO;
	read->length = read->error || read->end < start ? 0 : read->end - start;
	disk->loop->drive_reads--;
	read->done(read);
}

/*
 * A file system issues its reads on the submitting thread, which waits there for an extent block
 * (ext4_map_blocks) or for a frozen or full queue (submit_bio), whatever io_uring has asked for.
 */
static void submit_ring(struct disk *disk, struct io_uring *ring)
{
	if (ring == &disk->spare_ring) {
		io_uring_submit(ring);
		return;
	}
	stand_in_enter(disk->stand_in);
	io_uring_submit(ring);
	stand_in_leave(disk->stand_in, NULL);
}

static void queue_piece(struct disk *disk, struct disk_read *read, uint32_t start, uint32_t length)
{
	union piece piece = { .slot = read->slot, .start = start, .length = length };
	struct io_uring *ring = read->ring;
	char *place = disk->slots + read->slot * SLOT_SIZE + start;
	uint64_t offset = round_down(read->offset, SLOT_SIZE) + start;
	int fd = read->file ? (int)read->file->index : read->descriptor->fd;
	struct io_uring_sqe *sqe;

	if (!io_uring_sq_space_left(ring))
		submit_ring(disk, ring);
	sqe = io_uring_get_sqe(ring);
	if (!sqe) {
		read->error = -ENOMEM;
		return;
	}
	if (ring == &disk->spare_ring) {
		io_uring_prep_read(sqe, fd, place, length, offset);
		io_uring_sqe_set_flags(sqe, IOSQE_ASYNC);
	} else {
		io_uring_prep_read_fixed(sqe, fd, place, length, offset,
					 (int)(read->slot * SLOT_SIZE / HUGE_PAGE_SIZE));
		io_uring_sqe_set_flags(sqe, read->file ? IOSQE_FIXED_FILE : 0);
		disk->ring_pieces++;
	}
	io_uring_sqe_set_data64(sqe, piece.packed);
	read->pieces++;
	loop_defer(disk->loop, &disk->submission.task);
}

static void complete_piece(struct disk *disk, union piece piece, int result)
{
	struct disk_read *read = disk->reads[piece.slot];
	uint32_t reached = piece.start + MAX(result, 0);

	if ((result == -EAGAIN || result == -EINTR) && read->retries++ < RETRIES_MAX) {
		queue_piece(disk, read, piece.start, piece.length);
	} else if (result < 0) {
		read->error = result;
	} else if (result < (int)piece.length && reached < read->end) {
		/* Only an empty or unaligned result is the end of the file. */
		if (result && result % read->descriptor->geometry.alignment == 0)
			queue_piece(disk, read, reached, piece.length - result);
		else
			read->end = reached;
	}
	if (!--read->pieces)
		finish(disk, read);
}

/*
 * Since Linux 6.13 one entry runs only so much deferred work, which may complete nothing, and what
 * is left is not signalled again. The flag alone can outlive its work.
 */
static bool work_is_left(const struct io_uring *ring)
{
	return (IO_URING_READ_ONCE(*ring->sq.kflags) & IORING_SQ_TASKRUN) &&
	       poll(&(struct pollfd){ .fd = ring->ring_fd, .events = POLLIN }, 1, 0) > 0;
}

/* With TASKRUN_FLAG, peeking runs the work that waits in the kernel, which may issue reads. */
static bool peek_ring(struct disk *disk, struct io_uring_cqe **cqe)
{
	int error;

	stand_in_enter(disk->stand_in);
	error = io_uring_peek_cqe(&disk->ring, cqe);
	stand_in_leave(disk->stand_in, NULL);
	return !error;
}

static void reap_ring(struct disk *disk)
{
	struct io_uring_cqe *cqe;

	while (peek_ring(disk, &cqe)) {
		union piece piece = { .packed = io_uring_cqe_get_data64(cqe) };
		int result = cqe->res;

		io_uring_cqe_seen(&disk->ring, cqe);
		disk->ring_pieces--;
		complete_piece(disk, piece, result);
	}
	if (work_is_left(&disk->ring))
		eventfd_write(disk->completions.fd, 1);
}

static void reap_spare_ring(struct disk *disk)
{
	struct io_uring_cqe *cqe;

	while (!io_uring_peek_cqe(&disk->spare_ring, &cqe)) {
		union piece piece = { .packed = io_uring_cqe_get_data64(cqe) };
		int result = cqe->res;

		io_uring_cqe_seen(&disk->spare_ring, cqe);
		complete_piece(disk, piece, result);
	}
}

static void reap(struct task *task)
{
	struct disk *disk = container_of(task, struct disk, reaping);

	reap_spare_ring(disk);
	if (!disk->diverted)
		reap_ring(disk);
}

static void completions_ready(struct watch *watch, uint32_t events)
{
	struct disk *disk = container_of(watch, struct disk, completions);

	loop_defer(disk->loop, &disk->reaping);
}

/* A page of tmpfs may have been swapped out. */
static void read_inline(struct disk *disk, struct disk_read *read)
{
	uint64_t block = round_down(read->offset, SLOT_SIZE);
	int fd = read->descriptor->fd;
	char *buffer = disk->slots + read->slot * SLOT_SIZE;

	for (uint32_t at = read->offset - block; at < read->end && !read->error;) {
		size_t length = read->end - at;
		ssize_t result;

		stand_in_enter(disk->stand_in);
		result = pread(fd, buffer + at, length, (off_t)(block + at));
		stand_in_leave(disk->stand_in, NULL);
		if (result < 0)
			read->error = -errno;
		else if (!result)
			read->end = at;
		else
			at += result;
	}
}

/* On the spare ring a read is one piece, since a kernel thread does it anyway. */
static void queue_pieces(struct disk *disk, struct disk_read *read)
{
	const struct geometry *geometry = &read->descriptor->geometry;
	uint64_t at = round_down(read->offset, geometry->alignment);
	uint64_t end = round_up(read->offset + read->length, geometry->alignment);

	disk->reads[read->slot] = read;
	while (at < end && !read->error) {
		uint32_t length = disk->diverted ? end - at : disk_piece(geometry, at, end);

		queue_piece(disk, read, at % SLOT_SIZE, length);
		at += length;
	}
}

void disk_read(struct disk *disk, struct disk_read *read)
{
	disk->loop->drive_reads++;
	read->error = 0;
	read->pieces = read->retries = 0;
	read->end = read->offset % SLOT_SIZE + read->length;
	read->ring = disk->diverted ? &disk->spare_ring : &disk->ring;
	read->file = disk->diverted ? NULL : use_file(disk, read);
	list_init(&read->entry);
	if (!disk->diverted)
		list_append(&disk->started, &read->entry);

	if (read->descriptor->method == READ_INLINE && !disk->diverted)
		read_inline(disk, read);
	else
		queue_pieces(disk, read);
	if (!read->pieces)
		finish(disk, read);
}

static void flush(struct disk *disk, struct io_uring *ring)
{
	if (io_uring_sq_ready(ring))
		submit_ring(disk, ring);
	if (io_uring_sq_ready(ring))
		loop_set_timer(disk->loop, &disk->submission, disk->loop->now + MILLISECOND);
}

static void submit(struct task *task)
{
	struct disk *disk = container_of(task, struct disk, submission.task);

	flush(disk, &disk->spare_ring);
	if (!disk->diverted)
		flush(disk, &disk->ring);
}

/* Where reads do need kernel threads, those of a hung drive must not be all that there are. */
static void allow_threads(const struct disk *disk, struct io_uring *ring)
{
	unsigned threads[2] = { MIN(8 * disk->slot_count, 1024), 0 };

	io_uring_register_iowq_max_workers(ring, threads);
}

void disk_divert(struct disk *disk)
{
	struct disk_read *read;

	disk->diverted = true;
	allow_threads(disk, &disk->spare_ring);
	while ((read = list_first(&disk->started, struct disk_read, entry))) {
		disk->stranded[read->slot] = descriptor_hold(read->descriptor);
		read->error = -ESTRANDED;
		finish(disk, read);
	}
}

void disk_drain(struct disk *disk)
{
	struct io_uring_cqe *cqe;

	while (disk->ring_pieces) {
		io_uring_submit_and_wait(&disk->ring, 1);
		for (; !io_uring_peek_cqe(&disk->ring, &cqe); disk->ring_pieces--)
			io_uring_cqe_seen(&disk->ring, cqe);
	}
}

void disk_resume(struct disk *disk)
{
	disk->diverted = false;
	for (unsigned slot = 0; slot < disk->slot_count; slot++) {
		disk_release(disk, disk->stranded[slot]);
		disk->stranded[slot] = NULL;
	}
	loop_defer(disk->loop, &disk->closing);
	loop_defer(disk->loop, &disk->submission.task);
}

/* Each huge page is a buffer of its own, or one small page anywhere would keep all from merging. */
static int register_arena(struct disk *disk, const struct arena *arena)
{
	unsigned count = arena->size / HUGE_PAGE_SIZE;
	struct iovec *pages = calloc(count, sizeof(*pages));
	int error;

	if (!pages)
		return -ENOMEM;
	for (unsigned i = 0; i < count; i++)
		pages[i] = (struct iovec){ arena->base + i * HUGE_PAGE_SIZE, HUGE_PAGE_SIZE };
	error = io_uring_register_buffers(&disk->ring, pages, count);
	free(pages);
	return error;
}

static int create_rings(struct disk *disk, struct failure *failure)
{
	struct io_uring_params parameters = {
		.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
			 IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL |
			 IORING_SETUP_R_DISABLED | IORING_SETUP_CQSIZE,
		.cq_entries = COMPLETION_ENTRIES,
	};
	int error = io_uring_queue_init_params(SUBMISSION_ENTRIES, &disk->ring, &parameters);

	if (error == -EPERM || error == -ENOSYS || error == -EACCES)
		return fail(failure, error,
			    "io_uring is forbidden here (%s); allow it in the seccomp profile and "
			    "in the sysctl kernel.io_uring_disabled",
			    strerror(-error));
	if (error)
		return fail(failure, error,
			    "cannot set up io_uring: %s; the server needs Linux 6.1 or later",
			    strerror(-error));
	/* Without those flags, so that either thread can reap it. */
	error = io_uring_queue_init(SPARE_ENTRIES, &disk->spare_ring, 0);
	if (!error)
		return 0;
	io_uring_queue_exit(&disk->ring);
	return fail(failure, error, "cannot set up io_uring: %s", strerror(-error));
}

/* On Linux 6.18 a deferred completion does not wake those who poll the ring itself. */
static int signal_completions(struct disk *disk)
{
	disk->completions =
		(struct watch){ .fd = eventfd(0, EFD_CLOEXEC), .ready = completions_ready };
	if (disk->completions.fd < 0)
		return -errno;
	return io_uring_register_eventfd(&disk->ring, disk->completions.fd)
		       ?: io_uring_register_eventfd(&disk->spare_ring, disk->completions.fd)
		       ?: loop_watch(disk->loop, &disk->completions, EPOLLIN | EPOLLET);
}

int disk_create(struct disk **result, struct loop *loop, struct stand_in *stand_in,
		const struct arena *arena, unsigned file_limit, struct failure *failure)
{
	struct disk *disk = calloc(1, sizeof(*disk));
	int error = disk ? create_rings(disk, failure) : fail(failure, -ENOMEM, "out of memory");

	if (error) {
		free(disk);
		return error;
	}
	disk->loop = loop;
	disk->stand_in = stand_in;
	task_init(&disk->submission.task, submit);
	task_init(&disk->reaping, reap);
	task_init(&disk->closing, close_released);
	list_init(&disk->released);
	list_init(&disk->started);
	list_init(&disk->idle_files);
	disk->slots = arena->base;
	disk->slot_count = arena->size / SLOT_SIZE;
	disk->reads = calloc(disk->slot_count, sizeof(struct disk_read *));
	disk->stranded = calloc(disk->slot_count, sizeof(struct descriptor *));
	disk->files = calloc(file_limit, sizeof(*disk->files));

	error = signal_completions(disk);
	if (error) {
		disk_destroy(disk);
		return fail(failure, error, "cannot wait for io_uring: %s", strerror(-error));
	}
	error = disk->reads && disk->stranded && disk->files ? register_arena(disk, arena)
							     : -ENOMEM;
	error = error ?: io_uring_register_files_sparse(&disk->ring, file_limit);
	if (error) {
		disk_destroy(disk);
		return fail(failure, error, "cannot register buffers with io_uring: %s",
			    strerror(-error));
	}
	for (unsigned i = 0; i < file_limit; i++) {
		disk->files[i].index = i;
		list_append(&disk->idle_files, &disk->files[i].entry);
	}
	*result = disk;
	return 0;
}

void disk_start(struct disk *disk)
{
	/* liburing 2.3 declares io_uring_enable_rings() but does not export it. */
	io_uring_register(disk->ring.ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
	allow_threads(disk, &disk->ring);
}

void disk_destroy(struct disk *disk)
{
	if (!disk)
		return;
	disk_expire(disk, NEVER);
	close_released(&disk->closing);
	/* A ring that never started gives its share of the memlock limit back at once this way. */
	io_uring_unregister_buffers(&disk->ring);
	loop_watch(disk->loop, &disk->completions, 0);
	close(disk->completions.fd);
	task_cancel(&disk->submission.task);
	task_cancel(&disk->reaping);
	task_cancel(&disk->closing);
	io_uring_queue_exit(&disk->spare_ring);
	io_uring_queue_exit(&disk->ring);
	free(disk->stranded);
	free(disk->files);
	free(disk->reads);
	free(disk);
}
