/*
 * The cache: reads, read-ahead and slots together. The test is its caller on one side and, through
 * the linker's --wrap, the queue on the other. It notes what each slot would hold.
 */
#include "client/cache/read.h"
#include "tests/support/replace.h"
#include "tests/unit/unit.h"

#define SLOTS_MAX 32
#define FILES 6
#define READS_MAX 24

static struct source {
	struct cache_file *file;
	struct reader *reader;
	uint64_t size, next, bad_byte;
} sources[FILES];

static struct asked {
	struct read read;
	struct source *source; /* NULL once it is answered */
} reads[READS_MAX];

static struct {
	const struct source *source;
	uint64_t offset, length;
} contents[SLOTS_MAX];

static struct request *in_flight[SLOTS_MAX];
static unsigned in_flight_count;
static uint64_t fetched_bytes;
static struct cache cache;
static struct loop loop;
static struct fetcher fetcher = { &cache, &(struct queue){ .loop = &loop } };

static size_t slot_of(const void *byte)
{
	return ((const char *)byte - cache.slots.arena.base) / SLOT_SIZE;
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
	assert_true(in_flight_count < cache.slots.depth);
	contents[slot_of(request->buffer)].source = NULL;
	in_flight[in_flight_count++] = request;
	fetched_bytes += request->length;
}

static void judge_bytes(const struct read *read, const struct source *source)
{
	uint64_t at = read->offset;

	for (const struct iovec *part = read->data; part < read->data + read->part_count;
	     at += part++->iov_len) {
		size_t slot = slot_of(part->iov_base),
		       skipped = (uintptr_t)part->iov_base % SLOT_SIZE;

		assert_ptr_equal(contents[slot].source, source);
		assert_int_equal(contents[slot].offset + skipped, at);
		assert_true(skipped + part->iov_len <= contents[slot].length);
	}
	assert_int_equal(at, read->offset + read->length);
	assert_int_equal(read->received, read->length);
}

static void done(struct read *read, struct fetcher *unused)
{
	struct asked *asked = container_of(read, struct asked, read);

	assert_non_null(asked->source);
	if (read->error)
		assert_true(read->error == -EIO &&
			    covers_bad_byte(asked->source, read->offset, read->length));
	else
		judge_bytes(read, asked->source);
	read_end(&fetcher, read);
	asked->source = NULL;
}

static void must_wait(struct read *read, struct fetcher *unused)
{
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

static void start_read(struct asked *read, struct source *source, uint64_t size)
{
	static const atomic_bool never;

	*read = (struct asked){ { source->file, source->next,
				  MIN(size, source->size - source->next), &never, must_wait, done },
				source };
	source->next += read->read.length;
	read_start(&fetcher, &read->read, &source->reader, source->size, false);
}

static void await(const struct asked *read)
{
	while (read->source) {
		assert_int_not_equal(in_flight_count, 0);
		land_one();
	}
}

static struct client client;

static void begin(unsigned slots, unsigned depth, uint64_t file_size)
{
	struct failure failure;

	cache = (struct cache){};
	fetched_bytes = in_flight_count = 0;
	client = (struct client){ .options = { .depth = depth, .readahead = depth * SLOT_SIZE },
				  .memory = link_memory_create(true) };
	assert_int_equal(cache_init(&cache, &client, slots * SLOT_SIZE, NUMA_NODE_ANY, &failure),
			 0);
	for (unsigned i = 0; i < FILES; i++) {
		const char export[] = { (char)('a' + i / 2), '\0' };

		sources[i] = (struct source){ cache_file_create(&(struct wire_identity){ { i } },
								export),
					      .size = file_size, .bad_byte = UINT64_MAX };
	}
}

static void close_source(struct source *source)
{
	reader_close(&cache, source->file, &source->reader, 0);
	slots_grant(&cache.slots, &fetcher, loop.now);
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
		assert_int_equal(sources[i].file->references, 1);
		cache_file_release(sources[i].file);
	}
	lock_take(&cache.slots.lock);
	assert_int_equal(slots_count_free(&cache.slots), cache.slots.count);
	lock_drop(&cache.slots.lock);
	assert_int_equal(cache.slots.lent.held + cache.slots.reads.held, 0);
	assert_true(list_empty(&cache.active) && list_empty(&cache.idle));
	assert_int_equal(cache.active_count, 0);
	slots_destroy(&cache.slots);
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
	assert_int_equal(cache.slots.peak, 16);
	end();
}

TEST(a_reader_that_has_paused_gives_up_its_slots)
{
	begin(32, 16, GIB);
	read_blocks(&sources[0], 50);
	while (in_flight_count)
		land_one();
	loop.now += 10 * SECOND;
	read_blocks(&sources[2], 50);
	assert_in_range(sources[2].reader->windows[0].slot_count, 15, 16);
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
		struct asked *read = &reads[chance_scale(READS_MAX - 1)];
		struct source *source = &sources[chance_scale(FILES - 1)];

		await(read);
		while (in_flight_count && chance_one_in(2))
			land_one();
		if (!in_flight_count && chance_one_in(20))
			loop.now += chance_scale(10 * SECOND);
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
