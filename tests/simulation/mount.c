/*
 * The real file system and cache, between the model of the kernel and the real server. Each seed
 * picks options, stalls, and what a writer does to the files while readers open and read them.
 */
#include "tests/simulation/mount.h"

#include <fcntl.h>
#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "client/cache/host.h"
#include "client/fs/fs.h"
#include "proto/base/pool.h"
#include "tests/simulation/files.h"
#include "tests/simulation/kernel.h"
#include "tests/simulation/process.h"
#include "tests/support/replace.h"
#include "tests/support/scratch.h"
#include "tests/unit/unit.h"

#define FOLDER "live/" MODEL_DIRECTORY
#define FILE_SIZE_MAX ((MODEL_PAGES - 1) * MODEL_PAGE)
#define READERS_MAX 6
#define OPENS_PER_READER 40
#define SETTLING_TIME (2 * SECOND)

/* A byte tells which file of that name it is from, and which rewrite of that. It is never 0. */
#define BYTE(file, rewrite) ((char)((file) << 4 | (rewrite)))
#define FILE_OF(byte) ((uint8_t)(byte) >> 4)
#define REWRITE_OF(byte) ((uint8_t)(byte)&15U)

enum change {
	APPEND,
	REWRITE,
	CUT,
	REPLACE_FILE,
	CHMOD_FILE,
	CHMOD_DIRECTORY,
	CHANGES
};

/* Permissions go from open to closed and back, so an even count of changes means open. */
static struct source {
	unsigned file, rewrite, cuts, chmods;
	uint64_t size;
} sources[MODEL_NAMES];

static struct scene {
	unsigned changes_allowed, directory_chmods, readers_left;
	unsigned bound_rate, most_reads;
	uint64_t changed_at, longest_pause;
	uint64_t settling_time; /* a short one is sound here, but can cost an open both its tries */
	bool callers_seen, calm;
	bool faulting; /* readers lose their pages, and open their files again through /proc */
	struct inode *bound; /* file 0, which is never replaced */
} scene;

static struct fs fs;
static struct channel late_channel;
static uint64_t stored_bytes;
static uint64_t opens, refusals, stale_reads, direct_opens, bytes, pieces, claims, handovers;

ORIGINAL(clock_gettime);
ORIGINAL(pool_submit);
ORIGINAL(claim_wait);
ORIGINAL(fetcher_submit);

/* The files have this machine's times, so it is the present that moves. */
REPLACE(int, clock_gettime, clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_REALTIME)
		return original_clock_gettime(clock, time);
	*time = (struct timespec){ clock_now() > scene.changed_at + scene.settling_time
					   ? INT64_MAX / 2
					   : 0 };
	return 0;
}

REPLACE(bool, habits_confirm_open, struct habits *habits, pid_t thread)
{
	return chance_one_in(2);
}

/* A seed must mean the same on any machine. */
REPLACE(void, host_survey, struct host *host, struct queue *queue)
{
	*host = (struct host){ { { LINK_RDMA, 0, NUMA_NODE_ANY } }, 1, 2, GIB, SIZE_MAX };
}

REPLACE(uint64_t, host_room_for_pages, void)
{
	return GIB;
}

REPLACE(void, claim_wait, struct borrower *borrower, struct claim *claim)
{
	claims++;
	original_claim_wait(borrower, claim);
}

REPLACE(void, fetcher_submit, struct fetcher *fetcher, struct slot *slot)
{
	original_fetcher_submit(fetcher, slot);
	pieces += slot->data != slot->block->data;
	handovers += slot->request.context != fetcher;
}

static int send_late(struct channel *channel, unsigned descriptor, const struct iovec *parts,
		     int count)
{
	const struct fuse_out_header *header = parts[0].iov_base;

	/* Long enough for a change, and an open that sees it. */
	if (scene.faulting && !header->unique && header->error == FUSE_NOTIFY_STORE &&
	    process_is_running())
		process_sleep(chance_between(0, 16 * scene.longest_pause));
	return kernel_channel.send(channel, descriptor, parts, count);
}

static void do_work(void *argument)
{
	struct work *work = argument;

	work->run(work);
	loop_post(work->home, &work->finished);
}

/* The mount's work waits for pages, so it needs a process. */
REPLACE(void, pool_submit, struct work *work)
{
	for (unsigned i = 0; i < fs.worker_count; i++) {
		if (work->home == &fs.workers[i].loop) {
			process_start(do_work, work);
			return;
		}
	}
	original_pool_submit(work);
}

/* Each change gives a new mtime, however coarse this machine's clock is. */
static void write_source(unsigned name, uint64_t from)
{
	static time_t stamp;
	const struct source *source = &sources[name];
	char path[32], *data = malloc(FILE_SIZE_MAX);
	struct timespec times[2] = { { 0 }, { ++stamp } };
	int fd;

	snprintf(path, sizeof(path), FOLDER "/%u", name);
	fd = open(path, O_WRONLY | O_CREAT, 0600);
	memset(data, BYTE(source->file, source->rewrite), FILE_SIZE_MAX);
	assert_true(pwrite(fd, data, source->size - from, (off_t)from) >= 0);
	assert_false(ftruncate(fd, (off_t)source->size) || futimens(fd, times) ||
		     fchmod(fd, source->chmods % 2 ? 0600 : 0644) || close(fd));
	free(data);
}

/* The old file keeps a name, so that no inode number is used twice. */
static void retire(unsigned name)
{
	static unsigned count;
	char path[32], retired[32];

	snprintf(path, sizeof(path), FOLDER "/%u", name);
	snprintf(retired, sizeof(retired), "retired-%u", count++ % 64);
	rename(path, retired);
}

static void make_change(enum change change, unsigned name)
{
	struct source *source = &sources[name];
	uint64_t from = source->size;

	if (change == APPEND) {
		source->size += chance_scale(MIN(FILE_SIZE_MAX - source->size, 2 * MODEL_PAGE));
		if (chance_one_in(4)) /* one byte in its last page */
			source->size =
				MAX(from, round_down(source->size, MODEL_PAGE) % FILE_SIZE_MAX + 1);
	} else if (change == REWRITE && source->rewrite < 15) {
		source->rewrite++;
		from = 0;
	} else if (change == CUT) {
		from = source->size = chance_between(0, source->size);
		source->cuts++;
	} else if (change == REPLACE_FILE && name && source->file < 15) {
		retire(name);
		*source = (struct source){ source->file + 1, 0, source->cuts + 1, source->chmods,
					   chance_scale(FILE_SIZE_MAX) };
		from = 0;
	} else if (change == CHMOD_FILE) {
		source->chmods++;
	} else if (change == CHMOD_DIRECTORY) {
		assert_false(chmod(FOLDER, ++scene.directory_chmods % 2 ? 0700 : 0755));
	}
	write_source(name, from);
	scene.changed_at = clock_now();
}

static void write_on(void *unused)
{
	uint64_t chmod_at = 0;

	while (scene.readers_left) {
		enum change change = chance_one_in(2) ? APPEND : chance_between(0, CHANGES - 1);
		/* An open that a second chmod overlaps proves nothing about the first. */
		bool too_soon =
			change >= CHMOD_FILE && clock_now() < chmod_at + 8 * scene.longest_pause;

		if ((scene.changes_allowed & 1U << change) && !too_soon) {
			make_change(change, chance_one_in(3));
			chmod_at = change >= CHMOD_FILE ? clock_now() : chmod_at;
		}
		if (chance_one_in(20))
			kernel_shrink();
		if (scene.faulting) /* or no version would last until it is stored */
			process_sleep(chance_between(0, 8 * scene.longest_pause));
		process_sleep(chance_one_in(1000)
				      ? 3 * SECOND
				      : 100 * MICROSECOND +
						chance_between(0, scene.longest_pause / 2));
	}
}

/* What a descriptor may yield, given how things stood when its open began. */
struct promise {
	unsigned name, file;
	struct source at_open;
};

static void judge_bytes(struct promise *promise, const char *data, ssize_t length)
{
	for (ssize_t i = 0; i < length; i++) {
		assert(data[i] && "a reader got a zero");
		promise->file = promise->file ?: FILE_OF(data[i]);
		assert(FILE_OF(data[i]) == promise->file &&
		       "a descriptor gave another file's bytes");
		assert(promise->file >= promise->at_open.file &&
		       "an open got a file that was gone");
		assert((promise->file > promise->at_open.file ||
			REWRITE_OF(data[i]) >= promise->at_open.rewrite) &&
		       "an open got bytes that had been overwritten");
	}
	bytes += MAX(length, 0);
}

static void read_some(const struct credentials *who, struct open_file *file,
		      struct promise *promise)
{
	const struct source *now = &sources[promise->name];
	uint64_t offset = chance_one_in(2) ? 0 : chance_between(0, now->size);
	size_t length = chance_one_in(2) ? FILE_SIZE_MAX : 1 + chance_scale(FILE_SIZE_MAX - 1);
	bool by_pages = chance_one_in(4);
	char *data = malloc(length);
	ssize_t result =
		(by_pages ? kernel_read_pages : kernel_read)(who, file, data, length, offset);
	/* A node that was cut earlier has bytes for read() alone. */
	bool may_be_cut =
		now->cuts != promise->at_open.cuts || (by_pages && now->cuts && !scene.calm);
	uint64_t known = promise->at_open.size - MIN(promise->at_open.size, offset);

	judge_bytes(promise, data, result);
	assert(result >= 0 || result == -ESTALE);
	assert((may_be_cut || result >= (ssize_t)MIN(length, known)) &&
	       "a read failed, or ended early");
	stale_reads += result < 0;
	free(data);
}

static bool stayed_closed(unsigned before, unsigned now)
{
	return before % 2 && before == now;
}

static void open_and_read(const struct credentials *who, unsigned name, struct inode *bound)
{
	const unsigned chmods = 1U << CHMOD_FILE | 1U << CHMOD_DIRECTORY;
	struct promise promise = { name, .at_open = sources[name] };
	unsigned directory_chmods = scene.directory_chmods;
	struct open_file file;
	int error = kernel_open(who, name, bound, &file);
	bool closed = !who->owner &&
		      (stayed_closed(promise.at_open.chmods, sources[name].chmods) ||
		       (!bound && stayed_closed(directory_chmods, scene.directory_chmods)));

	assert((error || !closed) && "an open got past the server's permissions");
	if (scene.calm ||
	    (!(scene.changes_allowed & chmods) && scene.settling_time == SETTLING_TIME))
		assert(error == (closed ? -EACCES : 0) && "an open failed for no reason");
	assert(!error || error == -ESTALE || (error == -EACCES && !who->owner));
	opens += !error;
	refusals += error == -EACCES;
	if (error)
		return;
	direct_opens += file.direct && fs.options->cache != CACHE_NONE;
	for (uint64_t reads = chance_scale(scene.most_reads); reads; reads--) {
		if (chance_one_in(3))
			assert_int_equal(kernel_fstat(who, &file), 0);
		if (scene.faulting && !bound && !name && chance_one_in(2))
			open_and_read(who, name, file.inode);
		else if (scene.faulting && !bound)
			kernel_evict_pages(&file);
		read_some(who, &file, &promise);
		process_sleep(chance_scale(scene.longest_pause));
	}
	kernel_close(who, &file);
}

static struct credentials someone(pid_t thread)
{
	return (struct credentials){ scene.callers_seen ? thread : 0, chance_one_in(2) };
}

/* Once all has settled, no open fails without a reason, and each way of reading works. */
static void check_calm(void)
{
	process_sleep(2 * SETTLING_TIME);
	/* One open takes in new permissions, and the next one a cut that came with them. */
	if (scene.changes_allowed & 1U << CHMOD_FILE)
		open_and_read(&(struct credentials){ scene.callers_seen, true }, 0, scene.bound);
	scene.calm = true;
	for (pid_t thread = 100; thread < 108; thread++) {
		struct credentials who = someone(thread);

		open_and_read(&who, 0, scene.bound);
		open_and_read(&who, thread % MODEL_NAMES, NULL);
	}
	while (fs.cache.fills.slots) /* a store holds its inode */
		process_sleep(MILLISECOND);
	kernel_unbind(scene.bound);
	kernel_shrink();
}

static void read_on(void *thread)
{
	struct credentials who = someone((pid_t)(intptr_t)thread);

	for (unsigned i = 0; i < OPENS_PER_READER; i++) {
		bool bound = chance_one_in(scene.bound_rate);

		if (chance_one_in(4))
			kernel_fstat(&who, &(struct open_file){ scene.bound });
		else
			open_and_read(&who, bound ? 0 : chance_between(0, MODEL_NAMES - 1),
				      bound ? scene.bound : NULL);
		process_sleep(chance_one_in(100) ? SECOND : chance_scale(scene.longest_pause));
	}
	if (!--scene.readers_left)
		check_calm();
}

static void start_all(void *unused)
{
	scene.bound = kernel_bind(&(struct credentials){ scene.callers_seen, true }, 0);
	assert(scene.bound);
	for (intptr_t thread = 1; thread <= scene.readers_left; thread++)
		process_start(read_on, (void *)(thread + 1));
	process_start(write_on, NULL);
}

static void make_sources(void)
{
	files_prepare();
	mkdir("live", 0755);
	mkdir(FOLDER, 0755);
	assert_false(chmod("live", 0755) || chmod(FOLDER, 0755));
	for (unsigned name = 0; name < MODEL_NAMES; name++) {
		sources[name] = (struct source){ 1, .size = chance_scale(FILE_SIZE_MAX) };
		write_source(name, 0);
	}
}

static struct client *connect_mount(const char *given)
{
	static const char *const timeouts[] = { "attr_timeout=0", "attr_timeout=0.002", "",
						"attr_timeout=600" };
	static const char *const threads[] = { "threads=1", "threads=2", "threads=3" };
	const char *lists[] = { "key=key,memory=4M",
				timeouts[chance_between(0, 3)],
				threads[chance_between(0, 2)],
				chance_one_in(4) ? "memory=2M" : "",
				chance_one_in(6) ? "depth=2" : "",
				chance_one_in(6) ? "cache=none" : "",
				!scene.faulting && chance_one_in(3) ? "readahead=0" : "",
				given };
	struct failure failure;
	struct options options;

	late_channel = kernel_channel;
	late_channel.send = send_late;
	fs = (struct fs){ calloc(1, sizeof(*fs.estate)), .channel = &late_channel,
			  .kernel_judges = true };
	options_init(&options);
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		assert_int_equal(options_parse(&options, lists[i], &failure), 0);
	assert_int_equal(client_create(&fs.client, "127.0.0.1:/live", &options, &failure), 0);
	assert_int_equal(fs_init(&fs, &failure), 0);
	/* So few readers fill no real connection. */
	for (unsigned i = 0; i < fs.worker_count && chance_one_in(2); i++)
		fs.workers[i].fetcher.room = 1;
	return fs.client;
}

static void assert_nothing_is_held(void)
{
	world_run_for(SECOND);
	lock_take(&fs.cache.slots.lock);
	assert_int_equal(slots_count_free(&fs.cache.slots, clock_now()), fs.cache.slots.count);
	lock_drop(&fs.cache.slots.lock);
	assert_int_equal(fs.cache.slots.in_flight, 0);
	assert_int_equal(fs.tables.handles.count, 0);
	assert_int_equal(fs.tables.nodes.count, 1);
	assert_int_equal(fs.surveys, 0);
}

void mount_note_change(uint64_t settling_time)
{
	scene.changed_at = clock_now();
	scene.settling_time = settling_time;
}

void mount_run(const char *options, void (*start)(void *), uint64_t longest_stall)
{
	struct client *client;

	host_start((const char *[]){ "--key=key", "--listen=127.0.0.1", "--workers=2",
				     "--memory=4M", "live", NULL });
	client = connect_mount(options);
	weather = (struct weather){ chance_scale(2 * MILLISECOND), chance_scale(2 * MILLISECOND),
				    chance_scale(2 * MILLISECOND),
				    .cache_miss_rate = chance_between(0, 4) };
	kernel_begin(&fs);
	processes_begin(longest_stall);
	process_start(start, NULL);
	processes_end();

	assert_nothing_is_held();
	stored_bytes += fs.cache.fills.stored_bytes;
	scene.faulting = false;
	fs_destroy(&fs);
	free(fs.estate);
	fs.worker_count = 0;
	client_destroy(client);
	host_stop();
	network_assert_idle();
}

enum readers {
	USUAL,
	CROWDED, /* all read on and on, and each read goes to the mount */
	FAULTING
};

static void play(unsigned changes_allowed, uint64_t settling_time, enum readers readers)
{
	bool crowded = readers == CROWDED;

	world_begin();
	scene = (struct scene){ changes_allowed,
				.readers_left = crowded ? 2UL * READERS_MAX
							: chance_between(2, READERS_MAX),
				.changed_at = chance_one_in(2) ? clock_now() : 0,
				.longest_pause = MILLISECOND << chance_between(0, crowded ? 0 : 4),
				.settling_time = settling_time,
				.faulting = readers == FAULTING,
				.most_reads = readers == USUAL && chance_one_in(2) ? 1 : 12,
				.bound_rate = chance_between(1, 4),
				.callers_seen = !chance_one_in(3) };
	make_sources();
	/* Callers that the mount cannot tell apart are judged rightly only if they do not stall
	 * long. */
	mount_run(crowded ? "cache=none" : "", start_all,
		  scene.longest_pause * (scene.callers_seen && chance_one_in(4) ? 16 : 1));
}

PROPERTY(files_that_grow_or_are_replaced_always_open_and_read_whole, 60)
{
	play(1U << APPEND | 1U << REWRITE | 1U << REPLACE_FILE, SETTLING_TIME, USUAL);
}

PROPERTY(cuts_give_no_zeros, 60)
{
	play(1U << APPEND | 1U << REWRITE | 1U << CUT, SETTLING_TIME, USUAL);
}

PROPERTY(an_open_keeps_no_page_of_an_older_version, 100)
{
	play(1U << REWRITE | chance_one_in(4) << APPEND, 0, USUAL);
}

PROPERTY(no_open_gets_past_the_present_permissions, 160)
{
	play((chance_one_in(2) ? chance_bits() : 1U << APPEND) |
		     1U << (chance_one_in(2) ? CHMOD_FILE : CHMOD_DIRECTORY),
	     SETTLING_TIME, USUAL);
}

PROPERTY(reads_that_share_blocks_and_wait_for_them_get_their_own_bytes, 20)
{
	play(1U << APPEND | 1U << REWRITE | 1U << REPLACE_FILE, SETTLING_TIME, CROWDED);
}

PROPERTY(no_store_lands_after_its_pages_were_dropped_or_resized, 60)
{
	play(1U << REWRITE | chance_one_in(2) << APPEND | chance_one_in(2) << CUT, 0, FAULTING);
}

TEST(every_kind_of_event_was_met)
{
	const struct {
		const char *name;
		uint64_t count;
	} totals[] = {
		{ "opens", opens },
		{ "refused opens", refusals },
		{ "second tries", kernel_counts.second_tries },
		{ "opens of cut nodes", direct_opens },
		{ "opens that kept their pages", kernel_counts.kept_caches },
		{ "MiB", bytes / MIB },
		{ "stale reads", stale_reads },
		{ "reads that shared a block", pieces },
		{ "waits for a slot", claims },
		{ "reads handed to another worker", handovers },
		{ "voided replies", kernel_counts.voided_replies },
		{ "stores", kernel_counts.stores },
		{ "pages stored ahead", stored_bytes / MODEL_PAGE },
		{ "forgets", kernel_counts.forgets },
	};

	for (size_t i = 0; i < ARRAY_SIZE(totals); i++) {
		print_message("# %" PRIu64 " %s\n", totals[i].count, totals[i].name);
		assert_int_not_equal(totals[i].count, 0);
	}
}
