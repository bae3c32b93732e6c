/*
 * The cache: reads, read-ahead and slots together. The test is its caller on one side and, through
 * the linker's --wrap, the queue on the other. It notes what each page of the buffers would hold.
 */
#include "client/cache/reader.h"
#include "tests/support/replace.h"
#include "tests/unit/unit.h"

#define SLOTS_MAX 128
#define PAGE (4 * KIB)
#define WORKERS 4
#define CROWD 5000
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
	atomic_bool abandoned;
} reads[CROWD];

static struct page {
	const struct source *source;
	uint64_t offset, length;
	bool lent;
} pages[SLOTS_MAX * SLOT_SIZE / PAGE];

static struct worker {
	struct loop loop;
	struct fetcher fetcher;
} workers[WORKERS];

static struct request *in_flight[CROWD];
static unsigned in_flight_count, most_reads;
static uint64_t fetched_bytes, served_bytes, acquisitions, attempts, now;
static const struct source *hung;
static struct cache cache;

ORIGINAL(lock_take);
ORIGINAL(shares_allow);

REPLACE(void, lock_take, struct lock *lock)
{
	acquisitions += lock->rank == LOCK_SLOTS;
	original_lock_take(lock);
}

REPLACE(bool, shares_allow, const struct shares *shares, uint64_t key, unsigned wanted)
{
	attempts++;
	return original_shares_allow(shares, key, wanted);
}

static struct page *page_of(const void *byte)
{
	return &pages[((const char *)byte - cache.slots.arena.base) / PAGE];
}

static bool covers_bad_byte(const struct source *source, uint64_t offset, uint64_t length)
{
	return source->bad_byte - offset < length;
}

REPLACE(void, queue_submit, struct queue *queue, struct request *request)
{
	assert_in_range(request->length, 1, SLOT_SIZE - (uintptr_t)request->buffer % SLOT_SIZE);
	assert_true(hung || in_flight_count < most_reads);
	for (size_t at = 0; at < request->length; at += PAGE) {
		struct page *page = page_of((char *)request->buffer + at);

		assert_false(page->lent);
		*page = (struct page){ .lent = true };
	}
	in_flight[in_flight_count++] = request;
	fetched_bytes += request->length;
}

static void judge_bytes(const struct read *read, const struct source *source)
{
	uint64_t at = read->offset;

	for (const struct iovec *part = read->data; part < read->data + read->part_count;
	     at += part++->iov_len) {
		const char *first = part->iov_base, *last = first + part->iov_len - 1;

		assert_ptr_equal(page_of(first)->source, source);
		assert_ptr_equal(page_of(last)->source, source);
		assert_int_equal(page_of(first)->offset + (uintptr_t)first % PAGE, at);
		assert_int_equal(page_of(last)->offset + (uintptr_t)last % PAGE,
				 at + part->iov_len - 1);
		assert_true((uintptr_t)last % PAGE < page_of(last)->length);
	}
	assert_int_equal(at, read->offset + read->length);
	assert_int_equal(read->received, read->length);
}

static void done(struct read *read, struct fetcher *fetcher)
{
	struct asked *asked = container_of(read, struct asked, read);

	assert_non_null(asked->source);
	served_bytes += read->received;
	if (read->error == -ECANCELED)
		assert_true(asked->abandoned);
	else if (read->error)
		assert_true(read->error == -EIO &&
			    covers_bad_byte(asked->source, read->offset, read->length));
	else
		judge_bytes(read, asked->source);
	read_end(fetcher, read);
	asked->source = NULL;
}

static void must_wait(struct read *read, struct fetcher *unused)
{
}

/* The worst case for the lock: each event has a turn of its own. */
static void end_turns(void)
{
	for (unsigned i = 0; i < 2 * WORKERS; i++) {
		struct worker *worker = &workers[i % WORKERS];

		if (worker->fetcher.arriving) {
			fetcher_take_arrivals(&worker->fetcher);
			worker->loop.now = now;
		}
		loop_settle(&worker->loop);
	}
}

static void pass_time(uint64_t time)
{
	now += time;
	for (unsigned i = 0; i < WORKERS; i++)
		workers[i].loop.now = now;
}

static const struct source *source_of(const struct request *request)
{
	return &sources[request->identity.bytes[0]];
}

static void land(unsigned index)
{
	struct request *request = in_flight[index];
	const struct source *source = source_of(request);

	memmove(&in_flight[index], &in_flight[index + 1],
		(--in_flight_count - index) * sizeof(struct request *));
	if (covers_bad_byte(source, request->offset, request->length))
		request->error = -EIO;
	else
		request->received = request->length;
	for (size_t at = 0; at < request->length; at += PAGE)
		*page_of((char *)request->buffer + at) =
			(struct page){ source, request->offset + at,
				       request->received - MIN(at, request->received) };
	request->done(request);
	end_turns();
}

static void land_one(void)
{
	unsigned index = chance_between(0, in_flight_count - 1);

	for (unsigned tries = 0; source_of(in_flight[index]) == hung; tries++) {
		assert(tries < in_flight_count);
		index = (index + 1) % in_flight_count;
	}
	land(index);
}

static unsigned receivers; /* how many of the workers the kernel gives reads to */

static void start_read(struct asked *read, struct source *source, uint64_t size)
{
	*read = (struct asked){ { source->file, source->next,
				  MIN(size, source->size - source->next), &read->abandoned,
				  must_wait, done },
				source };
	source->next += read->read.length;
	read_start(&workers[chance_between(0, receivers - 1)].fetcher, &read->read, &source->reader,
		   source->size, false);
	end_turns();
}

/* Backward, and with gaps. */
static void start_lone_read(struct asked *read, struct source *source, uint64_t size)
{
	static uint64_t count;

	source->next = source->size - 3 * MIB * (1 + count++ % 100000);
	start_read(read, source, size);
}

static void await(const struct asked *read)
{
	while (read->source) {
		assert_int_not_equal(in_flight_count, 0);
		land_one();
	}
}

static struct client client;

/* A depth of 0 is one that was not given. */
static void begin(unsigned slots, unsigned depth, uint64_t file_size)
{
	struct failure failure;
	struct sizing sizing;

	cache = (struct cache){};
	fetched_bytes = served_bytes = acquisitions = attempts = in_flight_count = 0;
	client = (struct client){ .memory = link_memory_create(true) };
	options_init(&client.options);
	client.options.depth_given = depth;
	client.options.depth = depth ?: DEPTH_DEFAULT;
	client.options.readahead = client.options.depth * SLOT_SIZE;
	client.options.memory = slots * SLOT_SIZE;
	sizing =
		sizing_choose(&client.options,
			      &(struct host){ { { .node = NUMA_NODE_ANY } }, 1, 2, GIB, SIZE_MAX });
	assert_int_equal(cache_init(&cache, &client, &sizing, &failure), 0);
	most_reads = sizing.depth * cache.slots.pieces_per_block;
	receivers = WORKERS;
	for (unsigned i = 0; i < WORKERS; i++) {
		struct fetcher *fetcher = &workers[i].fetcher;

		*fetcher = (struct fetcher){ &cache, .next = &workers[(i + 1) % WORKERS].fetcher,
					     .room = CROWD, .spread = 1 };
		assert_int_equal(loop_init(&workers[i].loop, 0), 0);
		borrower_init(&fetcher->borrower, &cache.claims, &workers[i].loop);
	}
	now = clock_now();
	pass_time(0);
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
	borrower_attend(&workers->fetcher.borrower);
	end_turns();
}

/* Each read is answered, and each slot comes back, without the help of a sweep. */
static void end(void)
{
	hung = NULL;
	most_reads = CROWD;
	for (unsigned i = 0; i < CROWD; i++)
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
	assert_int_equal(slots_count_free(&cache.slots, now), cache.slots.count);
	lock_drop(&cache.slots.lock);
	assert_int_equal(cache.slots.lent.held + cache.slots.reads.held + cache.slots.in_flight, 0);
	assert_true(list_empty(&cache.active) && list_empty(&cache.idle) &&
		    list_empty(&cache.holders));
	assert_int_equal(cache.active_count, 0);
	for (unsigned i = 0; i < WORKERS; i++) {
		assert_int_equal(workers[i].fetcher.load, 0);
		loop_destroy(&workers[i].loop);
		mount_meter_destroy(&workers[i].fetcher.meter);
	}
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
	pass_time(10 * SECOND);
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

	begin(slots, chance_one_in(2) ? 0 : chance_between(1, slots), file_size);
	for (unsigned i = 0; i < WORKERS; i++)
		workers[i].fetcher.spread = chance_between(1, WORKERS);
	sources[0].bad_byte = chance_scale(file_size);
	for (int step = 0; step < 3000; step++) {
		struct asked *read = &reads[chance_scale(READS_MAX - 1)];
		struct source *source = &sources[chance_scale(FILES - 1)];

		await(read);
		while (in_flight_count && chance_one_in(2))
			land_one();
		if (!in_flight_count && chance_one_in(20))
			pass_time(chance_scale(10 * SECOND));
		if (chance_one_in(300))
			close_source(source);
		if (chance_one_in(50))
			size = chance_one_in(2) ? 1 + chance_scale(MIB - 1)
						: MIB - chance_scale(MIB - 1);
		if (chance_one_in(jumpiness))
			source->next += chance_scale(16 * size) -
					MIN(source->next, chance_scale(16 * size));
		source->next %= file_size;
		start_read(read, source, size);
	}
	end();
}

PROPERTY(a_thousand_small_reads_are_in_flight_and_leave_room_for_another_export, 10)
{
	uint64_t size = 1 + chance_scale(48 * KIB - 1);

	begin(128, 0, 1024 * GIB);
	for (unsigned i = 0; i < 1000; i++)
		start_lone_read(&reads[i], sources, size);
	assert_int_equal(in_flight_count, 1000);
	hung = sources;
	start_lone_read(&reads[1000], &sources[2], MIB);
	await(&reads[1000]);
	end();
}

TEST(small_reads_need_only_a_little_memory)
{
	begin(8, 0, 1024 * GIB);
	for (unsigned i = 0; i < 1000; i++)
		start_lone_read(&reads[i], sources, 4 * KIB);
	assert_int_equal(in_flight_count, 1000);
	end();
}

TEST(a_depth_that_was_given_bounds_small_reads_too)
{
	begin(128, 64, 1024 * GIB);
	for (unsigned i = 0; i < 1000; i++)
		start_lone_read(&reads[i], sources, 4 * KIB);
	assert_int_equal(in_flight_count, 64);
	end();
}

/* Its worker still remembers the block, which by now is another export's. */
TEST(no_piece_is_cut_from_a_block_that_was_lent_again)
{
	begin(128, 0, 1024 * GIB);
	receivers = 1;
	start_lone_read(&reads[0], &sources[0], 4 * KIB);
	await(&reads[0]);
	start_lone_read(&reads[0], &sources[2], MIB);
	start_lone_read(&reads[1], &sources[0], 4 * KIB);
	assert_ptr_not_equal(reads[0].read.own.block, reads[1].read.own.block);
	end();
}

static void assert_lock_is_rare(void)
{
	assert_in_range(acquisitions, 1, served_bytes / MIB * 3 / 2);
	assert_in_range(attempts, 1, served_bytes / MIB * 4);
}

PROPERTY(a_stream_takes_the_lock_about_once_for_each_mib, 10)
{
	uint64_t size = MIB >> chance_between(0, 4);

	begin(chance_one_in(2) ? 16 : 128, 0, GIB);
	while (served_bytes < 256 * MIB) {
		start_read(reads, sources, size);
		await(reads);
	}
	assert_lock_is_rare();
	end();
}

PROPERTY(so_does_a_crowd_that_waits, 4)
{
	uint64_t size = chance_one_in(2) ? MIB : 128 * KIB;

	begin(128, 0, 1024 * GIB);
	for (unsigned round = 0; round < 2; round++) {
		for (unsigned i = 0; i < CROWD; i++) {
			while (reads[i].source)
				land(0);
			start_lone_read(&reads[i], sources, size);
		}
	}
	assert_lock_is_rare();
	end();
}

static void wait_for_a_hung_export(uint64_t size)
{
	begin(128, 0, 1024 * GIB);
	hung = sources;
	for (unsigned i = 1; i < CROWD; i++)
		start_lone_read(&reads[i], sources, size);
	pass_time(2 * SHARE_STALL_TIME);
}

TEST(and_a_stream_beside_a_crowd_that_waits_for_a_hung_export)
{
	wait_for_a_hung_export(MIB);
	acquisitions = attempts = 0;
	read_blocks(&sources[2], 256);
	assert_lock_is_rare();
	end();
}

PROPERTY(a_sweep_ends_abandoned_claims_wherever_they_stand, 6)
{
	const unsigned first_in_line = 2000;

	wait_for_a_hung_export(MIB >> chance_between(0, 8));
	for (unsigned i = first_in_line; i < CROWD; i++)
		reads[i].abandoned = chance_one_in(2);
	borrower_sweep(&workers->fetcher.borrower, 1);
	for (unsigned i = first_in_line; i < CROWD; i++)
		assert_int_equal(!reads[i].source, reads[i].abandoned);
	end();
}

TEST(small_reads_wait_as_parties_that_fill_a_block)
{
	const struct claim *first;

	wait_for_a_hung_export(100 * KIB);
	borrower_sweep(&workers->fetcher.borrower, 0);
	first = list_first(&cache.claims.firsts, struct claim, entry);
	assert_int_equal(first->party_size, MIB / (100 * KIB));
	end();
}

TEST(a_line_is_served_in_order_and_takes_turns_with_the_others)
{
	begin(4, 1, 1024 * GIB);
	for (unsigned i = 0; i < 6; i++)
		start_lone_read(&reads[i], &sources[i < 4 ? 0 : 2], MIB);
	for (const char *next = "014253"; *next; next++) {
		land(0);
		assert_null(reads[*next - '0'].source);
	}
	end();
}

static unsigned workers_loaded(void)
{
	unsigned count = 0;

	for (unsigned i = 0; i < WORKERS; i++)
		count += workers[i].fetcher.load != 0;
	return count;
}

TEST(a_stream_that_waits_goes_over_as_many_workers_as_it_may)
{
	for (unsigned spread = 1; spread <= WORKERS; spread++) {
		begin(128, 64, GIB);
		receivers = 1;
		workers->fetcher.spread = spread;
		read_blocks(sources, 100);
		start_read(reads, sources, MIB);
		assert_int_equal(workers_loaded(), spread);
		end();
	}
}

TEST(small_reads_stay_with_their_worker_until_it_has_no_room)
{
	begin(128, 0, 1024 * GIB);
	receivers = 1;
	workers->fetcher.spread = WORKERS;
	workers->fetcher.room = 250;
	for (unsigned i = 0; i < 1000; i++) {
		start_lone_read(&reads[i], sources, 4 * KIB);
		assert_int_equal(workers_loaded() > 1, i >= 250);
	}
	for (unsigned i = 0; i < WORKERS; i++)
		assert_in_range(workers[i].fetcher.load, 248, 252);
	end();
}
