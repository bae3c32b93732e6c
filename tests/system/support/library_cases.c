/*
 * The C half of test_library.py: library_cases CASE SOURCE OPTIONS ORIGINAL
 *
 * SOURCE is a tree, which holds "data", and ORIGINAL is that file on the server's disk. A case
 * prints nothing but its cues; after each, it waits for a line from the test.
 */
#include <errno.h>
#include <fcntl.h>
#include <penstock.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/macros.h"

#define MEMORY_SIZE (5 * MIB)
#define POISON 0xa5
#define THREADS 8

#define expect(actual, wanted) expect_at(__LINE__, #actual, (int64_t)(actual), (int64_t)(wanted))

static const char *source, *options;
static struct penstock *server;
static struct penstock_queue *queue;
static struct penstock_file *file;
static char memory[MEMORY_SIZE], *original;
static struct stat status;
static uint64_t size;

static void expect_at(int line, const char *text, int64_t actual, int64_t wanted)
{
	if (actual == wanted)
		return;
	fprintf(stderr, "line %d: %s is %jd, not %jd; the last error was: %s\n", line, text,
		(intmax_t)actual, (intmax_t)wanted, penstock_error());
	_exit(1);
}

static void cue(const char *word)
{
	puts(word);
	fflush(stdout);
	expect(getchar(), '\n');
}

static void expect_data(int64_t result, const char *buffer, uint64_t length, uint64_t offset)
{
	expect(result, MIN(length, size - MIN(size, offset)));
	expect(memcmp(buffer, original + MIN(size, offset), result), 0);
}

static void expect_poison(const char *bytes, size_t length)
{
	expect((uint8_t)bytes[0], POISON);
	expect(memcmp(bytes, bytes + 1, length - 1), 0);
}

static int submit(char *buffer, uint64_t length, uint64_t offset)
{
	return penstock_submit(queue, &(struct penstock_read){ file, buffer, length, offset }, 1);
}

static int64_t reap(int milliseconds)
{
	struct penstock_completion completion;

	expect(penstock_reap(queue, &completion, 1, milliseconds), 1);
	return completion.result;
}

static void ranges(void)
{
	const uint64_t pairs[][2] = {
		{ 0, 0 },
		{ 0, 1 },
		{ MIB - 1, 2 },
		{ MIB, MIB },
		{ 4097, 3 * MIB },
		{ size - 1, 1 },
		{ size - 5, 4096 },
		{ size, 4096 },
		{ size - MIB, 4 * MIB },
		{ 1ULL << 50, MIB },
		{ MIB + 7, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		uint64_t offset = pairs[i][0], length = pairs[i][1];

		memset(memory, POISON, sizeof(memory));
		expect(submit(memory + 3, length, offset), 0);
		expect_data(reap(-1), memory + 3, length, offset);
		expect_poison(memory, 3);
		expect_poison(memory + 3 + length, 4096);
	}
}

static void many_reads(void)
{
	static struct penstock_read reads[500];
	struct penstock_completion completions[7];
	const size_t room = MEMORY_SIZE / ARRAY_SIZE(reads);
	int count;

	for (size_t i = 0; i < ARRAY_SIZE(reads); i++)
		reads[i] = (struct penstock_read){ file, memory + i * room, random() % room,
						   random() % size, i };
	expect(penstock_submit(queue, reads, ARRAY_SIZE(reads)), 0);
	penstock_close(file); /* the reads hold it */
	file = NULL;
	while ((count = penstock_reap(queue, completions, ARRAY_SIZE(completions), -1))) {
		for (int i = 0; i < count; i++) {
			struct penstock_read *read = &reads[completions[i].tag];

			expect(read->file != NULL, true);
			expect_data(completions[i].result, read->buffer, read->length,
				    read->offset);
			read->file = NULL;
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(reads); i++)
		expect(reads[i].file == NULL, true);
}

static void *read_at_random(void *argument)
{
	const size_t room = MEMORY_SIZE / THREADS;
	char *registered = argument, *plain = malloc(room);
	unsigned seed = registered - memory;

	for (unsigned i = 0; i < 8; i++) {
		uint64_t length = rand_r(&seed) % room >> i, offset = rand_r(&seed) % size;
		char *buffer = i % 2 ? registered : plain;

		expect_data(penstock_pread(file, buffer, length, offset), buffer, length, offset);
	}
	free(plain);
	return NULL;
}

static void threads(void)
{
	pthread_t readers[THREADS];
	char *whole = malloc(size + 1);

	for (size_t i = 0; i < THREADS; i++)
		pthread_create(&readers[i], NULL, read_at_random,
			       memory + i * (MEMORY_SIZE / THREADS));
	expect_data(penstock_pread(file, whole, size + 1, 0), whole, size + 1, 0);
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(readers[i], NULL);
	free(whole);
}

static void descriptor(void)
{
	struct pollfd ready = { penstock_queue_fd(queue), POLLIN };

	for (unsigned i = 0; i < 20; i++) {
		expect(poll(&ready, 1, 0), 0);
		expect(submit(memory, 4096, i), 0);
		expect(poll(&ready, 1, -1), 1);
		expect(submit(memory + 4096, 4096, i), 0);
		expect_data(reap(0), memory, 4096, i);
		expect(poll(&ready, 1, -1), 1);
		expect_data(reap(0), memory + 4096, 4096, i);
	}
}

static void misuse(void)
{
	static struct penstock_read too_many[PENSTOCK_QUEUE_MAX + 1];
	struct penstock_read half_good[] = { { file, memory, 1 }, { file, original, 1 } };
	struct penstock_completion completion;
	struct penstock *other;

	expect(submit(memory + 1, MEMORY_SIZE, 0), -EFAULT);
	expect(submit(memory, 2, INT64_MAX - 1), -EINVAL);
	expect(penstock_submit(queue, half_good, 2), -EFAULT);
	expect(penstock_submit(queue, too_many, ARRAY_SIZE(too_many)), -EAGAIN);
	expect(penstock_submit(queue, too_many, 1), -EBADF);
	expect(penstock_reap(queue, &completion, 1, -1), 0);

	expect(penstock_register(server, memory + MEMORY_SIZE - 1, 1), -EEXIST);
	expect(penstock_register(server, memory, 0), -EINVAL);
	expect(penstock_unregister(server, memory + 1), -ENOENT);
	expect(submit(memory, 1, 0), 0);
	expect(penstock_unregister(server, memory), -EBUSY);
	expect(reap(-1), 1);
	expect(penstock_unregister(server, memory), 0);
	expect(submit(memory, 1, 0), -EFAULT);

	expect(penstock_disconnect(server), -EBUSY);
	expect(penstock_finish_stream(queue, file), -EINVAL);
	expect(penstock_connect(source, "depht=1", &other), -EINVAL);
	expect(strstr(penstock_error(), "depht") != NULL, true);
	expect(penstock_connect("no-colon", NULL, &other), -EINVAL);
}

static int count_name(void *context, const char *name, const struct penstock_attributes *listed)
{
	struct penstock_attributes own;

	expect(penstock_lstat(server, name, &own), 0);
	expect(listed->inode, own.inode);
	expect(listed->mode, own.mode);
	return --*(int *)context ? 0 : 77;
}

/* The tree also holds folder/link, which leads to ../data, and a symlink "out" to /etc. */
static void names(void)
{
	struct penstock_attributes attributes;
	struct penstock_file *other;
	char target[sizeof("../data")];
	int left = 10;

	expect(penstock_stat(server, "/folder/link", &attributes), 0);
	expect(attributes.size, size);
	expect(attributes.mode, status.st_mode);
	expect(attributes.modified.seconds, status.st_mtim.tv_sec);
	expect(attributes.modified.nanoseconds, status.st_mtim.tv_nsec);
	expect(penstock_lstat(server, "folder/link", &attributes), 0);
	expect(attributes.mode & S_IFMT, S_IFLNK);
	expect(penstock_readlink(server, "folder/link", target, sizeof(target) - 1), -ERANGE);
	expect(penstock_readlink(server, "folder/link", target, sizeof(target)), 7);
	expect(strcmp(target, "../data"), 0);

	expect(penstock_list(server, "", count_name, &left), 0);
	expect(left, 7);
	left = 2;
	expect(penstock_list(server, "folder/..", count_name, &left), 77);
	expect(penstock_list(server, "data", count_name, &left), -ENOTDIR);

	expect(penstock_open(server, "missing", &other, NULL), -ENOENT);
	expect(penstock_open(server, "folder", &other, NULL), -EISDIR);
	expect(penstock_open(server, "out/passwd", &other, NULL), -EXDEV);
	expect(penstock_open_stream(queue, "data", &other), -EINVAL);
	expect(penstock_open(server, "folder/link", &other, NULL), 0);
	expect_data(penstock_pread(other, memory, 100, 5), memory, 100, 5);
	penstock_close(other);
}

static void absence(void)
{
	expect(submit(memory, MEMORY_SIZE, 0), 0);
	cue("submitted");
	expect_data(reap(0), memory, MEMORY_SIZE, 0); /* with no time to receive it now */
}

static void restart(void)
{
	expect(submit(memory, MEMORY_SIZE, 1), 0);
	cue("submitted");
	expect_data(reap(-1), memory, MEMORY_SIZE, 1);
	expect_data(penstock_pread(file, memory, 100, 0), memory, 100, 0);
	cue("read");
	expect(penstock_pread(file, memory, 100, 0), -ESTALE);
}

/*
 * The server is frozen with a request in its hands, and answers it when the buffer is ours again.
 */
static void outlast_server(bool destroy)
{
	struct penstock_completion completion;
	char probe;

	expect(submit(memory, MEMORY_SIZE, 0), 0);
	expect(penstock_reap(queue, &completion, 1, 20), 0);
	if (destroy) {
		penstock_queue_destroy(queue);
		queue = NULL;
	} else {
		expect(reap(-1), -ETIMEDOUT);
	}
	memset(memory, POISON, sizeof(memory));
	cue("returned");
	expect(penstock_pread(file, &probe, 1, 0), 1);
	expect_poison(memory, sizeof(memory));
}

static void timeout(void)
{
	outlast_server(false);
}

static void destruction(void)
{
	outlast_server(true);
}

static void in_child(void)
{
	struct penstock_attributes attributes;
	struct penstock_completion completion;

	expect(submit(memory, 1, 0), -ECHILD);
	expect(penstock_reap(queue, &completion, 1, -1), -ECHILD);
	expect(penstock_pread(file, memory, 1, 0), -ECHILD);
	expect(penstock_stat(server, "", &attributes), -ECHILD);
	penstock_queue_destroy(queue);
	penstock_close(file);
	expect(penstock_disconnect(server), 0);

	expect(penstock_connect(source, "transport=rdma", &server), -ECHILD);
	expect(penstock_connect(source, options, &server), 0);
	expect(strcmp(penstock_transport(server), "tcp"), 0);
	expect(penstock_open(server, "data", &file, NULL), 0);
	expect_data(penstock_pread(file, memory, MIB, 9), memory, MIB, 9);
	_exit(0);
}

static void forking(void)
{
	int outcome;
	pid_t child;

	expect(submit(memory, MEMORY_SIZE, 0), 0);
	child = fork();
	if (!child)
		in_child();
	expect_data(reap(-1), memory, MEMORY_SIZE, 0);
	expect(waitpid(child, &outcome, 0), child);
	expect(outcome, 0);
	memset(memory, POISON, sizeof(memory));
	expect(submit(memory, MEMORY_SIZE, 1), 0);
	expect_data(reap(-1), memory, MEMORY_SIZE, 1);
}

static void ignore(int number)
{
}

static void signals(void)
{
	struct itimerval often = { { 0, 1000 }, { 0, 1000 } };

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	ranges();
	setitimer(ITIMER_REAL, &(struct itimerval){}, NULL);
}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	{ "ranges", ranges },           { "many_reads", many_reads }, { "threads", threads },
	{ "descriptor", descriptor },   { "misuse", misuse },         { "names", names },
	{ "absence", absence },         { "restart", restart },       { "timeout", timeout },
	{ "destruction", destruction }, { "fork", forking },          { "signals", signals },
};

static uint64_t signals_taken(void)
{
	uint64_t taken = 0;

	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = {};

		sigaction(number, NULL, &action);
		taken |= (uint64_t)(action.sa_handler != SIG_DFL && action.sa_handler != ignore)
			 << (number - 1);
	}
	return taken;
}

int main(int argc, char **argv)
{
	uint64_t taken = signals_taken();
	size_t chosen = 0;
	int fd;

	expect(argc, 5);
	while (strcmp(cases[chosen].name, argv[1]) != 0)
		expect(++chosen < ARRAY_SIZE(cases), true);
	source = argv[2];
	options = argv[3];
	fd = open(argv[4], O_RDONLY);
	expect(fstat(fd, &status), 0);
	size = status.st_size;
	original = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

	expect(penstock_connect(source, options, &server), 0);
	expect(penstock_open(server, "data", &file, NULL), 0);
	expect(penstock_register(server, memory, sizeof(memory)), 0);
	expect(penstock_queue_create(server, &queue), 0);
	cue(penstock_transport(server));
	cases[chosen].run();
	penstock_queue_destroy(queue);
	penstock_close(file);
	expect(penstock_disconnect(server), 0);
	expect(signals_taken(), taken);
	return 0;
}
