/*
 * The benchmark's load generator: processes that read one file in a pattern, or many files whole,
 * until the data or the time runs out. Prints "BYTES OPERATIONS SECONDS".
 *
 * Every cache line read is touched, unless --touch gives another step. With --original, all is also
 * compared with the same place in that file or folder.
 */
#include <err.h>
#include <fcntl.h>
#include <getopt.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CACHE_LINE 64
#define STRIDE_BLOCKS 16

enum order {
	SEQUENTIAL,
	BACKWARD,
	STRIDED,
	RANDOM,
	ORDERS
};

static const char *const order_names[ORDERS] = { "sequential", "backward", "strided", "random" };

struct job {
	const char *path;
	const char *original;
	char **names; /* files below path, each to be read whole */
	size_t name_count;
	enum order order;
	size_t block;
	size_t touch_step;
	size_t readers;
	double seconds;
	int open_flags;
	bool mapped;
	bool advised;  /* the mapping gets MADV_SEQUENTIAL */
	bool from_end; /* within a block: the first byte, then backward, as memcpy may go */
	bool together; /* each reader reads all of the file, not a part of its own */
	bool crowd;    /* the readers share one buffer, and start when all have opened the file */
	pthread_barrier_t *start;
};

/* In memory shared with the parent. */
struct reader {
	_Alignas(CACHE_LINE) size_t number;
	size_t bytes;
	size_t operations;
	unsigned int sum;
	double deadline;
	unsigned char *buffer;
	unsigned char *expected;
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void *map(size_t length, int protection, int flags, int file)
{
	void *memory = mmap(NULL, length, protection, flags, file, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static void *allocate(size_t length, int sharing)
{
	return map(length, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1);
}

static int open_at(int folder, const char *path, int flags)
{
	int file = openat(folder, path, O_RDONLY | flags);

	if (file < 0)
		err(1, "%s", path);
	return file;
}

static int open_original(const struct job *job)
{
	return job->original ? open_at(AT_FDCWD, job->original, 0) : -1;
}

static size_t read_at(int file, void *buffer, size_t length, off_t offset)
{
	ssize_t count = pread(file, buffer, length, offset);

	if (count < 0)
		err(1, "read at %jd", (intmax_t)offset);
	return count;
}

/* A short block must end where the original does. */
static void consume(const struct job *job, struct reader *reader, const unsigned char *data,
		    size_t length, int original, off_t offset)
{
	unsigned int sum = 0;

	for (size_t at = 0; at < length; at += job->touch_step)
		sum += data[job->from_end && at ? length - at : at];
	reader->sum += sum;
	reader->bytes += length;

	if (original >= 0 && (read_at(original, reader->expected, job->block, offset) != length ||
			      memcmp(data, reader->expected, length) != 0))
		errx(1, "%s: wrong bytes at %jd", job->path, (intmax_t)offset);
}

/* The block, of those in a reader's share, to read at this step. None comes twice. */
static size_t choose_block(enum order order, size_t step, const uint32_t *shuffled, size_t share)
{
	switch (order) {
	case BACKWARD:
		return share - 1 - step;
	case STRIDED:
		return step * STRIDE_BLOCKS;
	case RANDOM:
		return shuffled[step];
	default:
		return step;
	}
}

static uint32_t *shuffle(size_t count, unsigned int seed)
{
	uint32_t *numbers = allocate(count * sizeof(*numbers), MAP_PRIVATE);

	for (size_t next = 0; next < count; next++) {
		size_t other = rand_r(&seed) % (next + 1);

		numbers[next] = numbers[other];
		numbers[other] = next;
	}
	return numbers;
}

/* With a part of the file for each reader, none is served by what another fetched. */
static size_t part_count(const struct job *job)
{
	return job->together ? 1 : job->readers;
}

static void read_blocks(const struct job *job, struct reader *reader, const uint32_t *shuffled,
			size_t share)
{
	int file = open_at(AT_FDCWD, job->path, job->open_flags);
	int original = open_original(job);
	size_t size = share * part_count(job) * job->block;
	size_t first = reader->number % part_count(job) * share;
	size_t steps = job->order == STRIDED ? share / STRIDE_BLOCKS : share;
	const unsigned char *mapping = job->mapped ? map(size, PROT_READ, MAP_SHARED, file) : NULL;

	if (job->advised && madvise((void *)mapping, size, MADV_SEQUENTIAL))
		err(1, "madvise");
	if (job->crowd) {
		pthread_barrier_wait(job->start);
		reader->deadline = now() + job->seconds;
	}
	for (size_t step = 0; step < steps && now() < reader->deadline; step++) {
		size_t index = choose_block(job->order, step, shuffled, share);
		off_t offset = (off_t)((first + index) * job->block);

		if (!mapping && read_at(file, reader->buffer, job->block, offset) != job->block)
			errx(1, "%s: short read at %jd", job->path, (intmax_t)offset);
		consume(job, reader, mapping ? mapping + offset : reader->buffer, job->block,
			original, offset);
		reader->operations++;
	}
}

static void read_files(const struct job *job, struct reader *reader)
{
	int folder = open_at(AT_FDCWD, job->path, O_PATH);
	int originals = open_original(job);

	for (size_t next = reader->number; next < job->name_count && now() < reader->deadline;
	     next += job->readers) {
		int file = open_at(folder, job->names[next], job->open_flags);
		int original = originals >= 0 ? open_at(originals, job->names[next], 0) : -1;
		off_t offset = 0;
		size_t length;

		do {
			length = read_at(file, reader->buffer, job->block, offset);
			consume(job, reader, reader->buffer, length, original, offset);
			offset += (off_t)length;
		} while (length);
		close(file);
		if (original >= 0)
			close(original);
		reader->operations++;
	}
}

/* An open is not timed here, so it must not give a file system a head start. */
static off_t size_of(const char *path)
{
	struct stat status;
	off_t size;
	int device;

	if (!stat(path, &status) && S_ISREG(status.st_mode))
		return status.st_size;
	device = open_at(AT_FDCWD, path, 0);
	size = lseek(device, 0, SEEK_END);
	close(device);
	return size;
}

static size_t blocks_for_each_reader(const struct job *job)
{
	off_t size = size_of(job->path);

	if (size < (off_t)(job->block * job->readers))
		errx(1, "%s: too small for %zu readers", job->path, job->readers);
	return size / job->block / part_count(job);
}

static pthread_barrier_t *shared_barrier(size_t count)
{
	pthread_barrier_t *barrier = allocate(sizeof(*barrier), MAP_SHARED);
	pthread_barrierattr_t attributes;

	pthread_barrierattr_init(&attributes);
	pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(barrier, &attributes, count);
	return barrier;
}

static void run(const struct job *job)
{
	unsigned char *common_buffer = job->crowd ? allocate(job->block, MAP_SHARED) : NULL;
	struct reader *readers = allocate(job->readers * sizeof(*readers), MAP_SHARED);
	size_t share = job->name_count ? 0 : blocks_for_each_reader(job);
	const uint32_t *shuffled = job->order == RANDOM ? shuffle(share, getpid()) : NULL;
	size_t bytes = 0, operations = 0;
	double start = now();
	int status;

	for (size_t number = 0; number < job->readers; number++) {
		pid_t child = fork();

		if (child < 0)
			err(1, "fork");
		if (child)
			continue;
		readers[number] = (struct reader){
			.number = number,
			.deadline = start + job->seconds,
			.buffer = common_buffer ?: allocate(job->block, MAP_PRIVATE),
			.expected = allocate(job->block, MAP_PRIVATE),
		};
		if (job->name_count)
			read_files(job, &readers[number]);
		else
			read_blocks(job, &readers[number], shuffled, share);
		_exit(0);
	}
	while (wait(&status) > 0)
		if (status)
			errx(1, "%s: a reader failed", job->path);

	for (size_t number = 0; number < job->readers; number++) {
		bytes += readers[number].bytes;
		operations += readers[number].operations;
	}
	printf("%zu %zu %f\n", bytes, operations, now() - start);
}

static _Noreturn void usage(void)
{
	errx(2, "usage: load [--order ORDER] [--block BYTES] [--readers N] [--seconds TIME] "
		"[--touch BYTES] [--together] [--crowd] [--direct] [--mmap] [--original PATH] "
		"[--advise] [--from-end] FILE | FOLDER NAME...");
}

static enum order parse_order(const char *name)
{
	for (enum order order = 0; order < ORDERS; order++)
		if (!strcmp(name, order_names[order]))
			return order;
	usage();
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "order", required_argument, NULL, 'o' },
		{ "block", required_argument, NULL, 'b' },
		{ "readers", required_argument, NULL, 'r' },
		{ "seconds", required_argument, NULL, 's' },
		{ "original", required_argument, NULL, 'c' },
		{ "touch", required_argument, NULL, 't' },
		{ "together", no_argument, NULL, 'a' },
		{ "crowd", no_argument, NULL, 'w' },
		{ "direct", no_argument, NULL, 'd' },
		{ "mmap", no_argument, NULL, 'm' },
		{ "advise", no_argument, NULL, 'v' },
		{ "from-end", no_argument, NULL, 'e' },
		{ NULL, 0, NULL, 0 },
	};
	struct job job = { .block = 1 << 20, .touch_step = CACHE_LINE, .readers = 1, .seconds = 1 };
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		switch (option) {
		case 'o':
			job.order = parse_order(optarg);
			break;
		case 'b':
			job.block = strtoul(optarg, NULL, 10);
			break;
		case 'r':
			job.readers = strtoul(optarg, NULL, 10);
			break;
		case 's':
			job.seconds = strtod(optarg, NULL);
			break;
		case 'c':
			job.original = optarg;
			break;
		case 't':
			job.touch_step = strtoul(optarg, NULL, 10);
			break;
		case 'a':
			job.together = true;
			break;
		case 'w':
			job.crowd = true;
			break;
		case 'd':
			job.open_flags = O_DIRECT;
			break;
		case 'm':
			job.mapped = true;
			break;
		case 'v':
			job.advised = true;
			break;
		case 'e':
			job.from_end = true;
			break;
		default:
			usage();
		}
	}
	if (optind == argc || !job.block || !job.touch_step || !job.readers)
		usage();
	job.path = argv[optind];
	job.names = argv + optind + 1;
	job.name_count = argc - optind - 1;
	job.start = shared_barrier(job.readers);
	run(&job);
	return 0;
}
