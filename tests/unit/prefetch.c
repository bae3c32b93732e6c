/*
 * The mount's reads, read-ahead and slots together. The test is the kernel on one side and the
 * queue on the other, through the linker's --wrap, and it notes what each slot would hold.
 */
#include "client/fs/file.h"
#include "client/fs/operations.h"
#include "tests/support/replace.h"
#include "tests/unit/unit.h"

#define SLOTS_MAX 32
#define FILES 6
#define READS_MAX 24

static struct source {
	struct inode *inode;
	struct open_file open;
	uint64_t next, bad_byte;
} sources[FILES];

static struct fuse_req {
	struct source *source; /* NULL once it is answered */
	uint64_t offset, length;
} reads[READS_MAX];

static struct {
	const struct source *source;
	uint64_t offset, length;
} contents[SLOTS_MAX];

static struct request *in_flight[SLOTS_MAX];
static unsigned in_flight_count;
static uint64_t fetched_bytes;
static struct mount mount;
static struct worker worker = { .mount = &mount };

static size_t slot_of(const void *byte)
{
	return ((const char *)byte - mount.slots.arena.base) / SLOT_SIZE;
}

static bool covers_bad_byte(const struct source *source, uint64_t offset, uint64_t length)
{
	return source->bad_byte - offset < length;
}

REPLACE(void, queue_submit, struct queue *queue, struct request *request)
{
	for (unsigned i = 0; i < in_flight_count; i++)
		assert_ptr_not_equal(in_flight[i]->buffer, request->buffer);
	assert_in_range(request->length, 1, SLOT_SIZE);
	assert_true(in_flight_count < mount.slots.depth);
	contents[slot_of(request->buffer)].source = NULL;
	in_flight[in_flight_count++] = request;
	fetched_bytes += request->length;
}

REPLACE(const struct fuse_ctx *, fuse_req_ctx, fuse_req_t read)
{
	static const struct fuse_ctx caller = { .pid = 1 };

	return &caller;
}

REPLACE(int, fuse_reply_iov, fuse_req_t read, const struct iovec *parts, int count)
{
	uint64_t at = read->offset;

	assert_non_null(read->source);
	for (const struct iovec *part = parts; part < parts + count; at += part++->iov_len) {
		size_t slot = slot_of(part->iov_base),
		       skipped = (uintptr_t)part->iov_base % SLOT_SIZE;

		assert_ptr_equal(contents[slot].source, read->source);
		assert_int_equal(contents[slot].offset + skipped, at);
		assert_true(skipped + part->iov_len <= contents[slot].length);
	}
	assert_int_equal(at, read->offset + read->length);
	read->source = NULL;
	return 0;
}

REPLACE(int, fuse_reply_err, fuse_req_t read, int error)
{
	assert_non_null(read->source);
	assert_int_equal(error, EIO);
	assert_true(covers_bad_byte(read->source, read->offset, read->length));
	read->source = NULL;
	return 0;
}

static void land_one(void)
{
	unsigned index = chance_between(0, in_flight_count - 1);
	struct request *request = in_flight[index];
	const struct source *source = &sources[request->identity.bytes[0]];

	in_flight[index] = in_flight[--in_flight_count];
	if (covers_bad_byte(source, request->offset, request->length))
		request->error = -EIO;
	else
		request->received = request->length;
	contents[slot_of(request->buffer)] =
		(typeof(contents[0])){ source, request->offset, request->received };
	request->done(request);
}

static void start_read(struct fuse_req *read, struct source *source, uint64_t size)
{
	struct fuse_file_info info = { .fh = (uintptr_t)&source->open.handle, .lock_owner = 1 };

	*read = (struct fuse_req){ source, source->next,
				   MIN(size, source->inode->size - source->next) };
	source->next += read->length;
	operation_read(read, 0, size, (off_t)read->offset, &info);
}

static void await(const struct fuse_req *read)
{
	while (read->source) {
		assert_int_not_equal(in_flight_count, 0);
		land_one();
	}
}

static bool reclaim(struct slots *slots)
{
	return prefetch_give_way(&mount.prefetch);
}

static struct client client;

static void begin(unsigned slots, unsigned depth, uint64_t file_size)
{
	struct failure failure;

	mount = (struct mount){};
	this_worker = &worker;
	fetched_bytes = in_flight_count = 0;
	client = (struct client){ .options.depth = depth, .memory = link_memory_create(true) };
	assert_int_equal(
		slots_init(&mount.slots, &client, slots * SLOT_SIZE, NUMA_NODE_ANY, &failure), 0);
	mount.slots.reclaim = reclaim;
	prefetch_init(&mount.prefetch, &mount.slots, depth * SLOT_SIZE);
	watchdog_init(&mount.watchdog, 0);
	for (unsigned i = 0; i < FILES; i++) {
		struct source *source = &sources[i];

		*source =
			(struct source){ calloc(1, sizeof(struct inode)), .bad_byte = UINT64_MAX };
		source->inode->size = source->inode->readable = file_size;
		source->open.inode = source->inode;
		source->open.file = file_hold(calloc(1, sizeof(struct file) + 1));
		source->open.file->identity.bytes[0] = i;
		source->open.file->lane = i / 2;
	}
}

static void close_source(struct source *source)
{
	prefetch_forget(&mount.prefetch, source->open.direct_reader);
	source->open.direct_reader = NULL;
}

/* Each read is answered, and each slot comes back. */
static void end(void)
{
	for (unsigned i = 0; i < READS_MAX; i++)
		await(&reads[i]);
	for (unsigned i = 0; i < FILES; i++)
		close_source(&sources[i]);
	while (in_flight_count)
		land_one();
	for (unsigned i = 0; i < FILES; i++) {
		assert_int_equal(sources[i].open.file->references, 1);
		file_release(sources[i].open.file);
		free(sources[i].inode);
	}
	assert_int_equal(mount.slots.free_count, mount.slots.count);
	assert_int_equal(mount.slots.lent.held + mount.slots.reads.held, 0);
	assert_true(list_empty(&mount.prefetch.active) && list_empty(&mount.prefetch.idle));
	assert_int_equal(mount.prefetch.active_count, 0);
	assert_true(list_empty(&mount.watchdog.waiting));
	slots_destroy(&mount.slots);
	link_memory_destroy(client.memory);
}

static void read_blocks(struct source *source, unsigned count)
{
	while (count--) {
		start_read(reads, source, MIB);
		await(reads);
	}
}

TEST(one_plain_reader_fills_the_depth)
{
	begin(32, 16, GIB);
	read_blocks(sources, 100);
	assert_int_equal(mount.slots.peak, 16);
	end();
}

TEST(a_reader_that_has_paused_gives_up_its_slots)
{
	begin(32, 16, GIB);
	read_blocks(&sources[0], 50);
	while (in_flight_count)
		land_one();
	worker.loop.now += 10 * SECOND;
	read_blocks(&sources[2], 50);
	assert_in_range(sources[2].open.direct_reader->streams[0].slot_count, 15, 16);
	end();
}

PROPERTY(sequential_readers_fetch_no_byte_twice_while_slots_suffice, 30)
{
	uint64_t file_size = 1 + chance_scale(64 * MIB), size = chance_between(16 * KIB, MIB);
	unsigned count = chance_between(1, FILES);

	begin(32, chance_between(1, 16), file_size);
	while (sources[0].next < file_size) {
		for (unsigned i = 0; i < count; i++)
			start_read(&reads[i], &sources[i], size);
		for (unsigned i = 0; i < count; i++)
			await(&reads[i]);
	}
	assert_in_range(fetched_bytes, count * file_size,
			count * (file_size + file_size / 4 + 2 * MIB));
	end();
}

PROPERTY(any_reads_get_their_own_bytes_and_only_their_own_errors, 150)
{
	unsigned slots = 2 * chance_between(1, 8), jumpiness = chance_scale(200);
	uint64_t file_size = 1 + chance_scale(256 * MIB), size = 1 + chance_scale(MIB - 1);

	begin(slots, chance_between(1, slots), file_size);
	sources[0].bad_byte = chance_scale(file_size);
	for (int step = 0; step < 3000; step++) {
		struct fuse_req *read = &reads[chance_scale(READS_MAX - 1)];
		struct source *source = &sources[chance_scale(FILES - 1)];

		await(read);
		while (in_flight_count && chance_one_in(2))
			land_one();
		if (!in_flight_count && chance_one_in(20))
			worker.loop.now += chance_scale(10 * SECOND);
		if (chance_one_in(300))
			close_source(source);
		if (chance_one_in(50))
			size = MIB - chance_scale(MIB - 1);
		if (chance_one_in(jumpiness))
			source->next += chance_scale(16 * size) -
					MIN(source->next, chance_scale(16 * size));
		source->next %= file_size;
		start_read(read, source, size);
	}
	end();
}
