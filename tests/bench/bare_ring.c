/*
 * What the server's path is compared with: one thread that does nothing but keep random direct
 * reads of 1 MiB going through io_uring. Prints as meter.h says.
 */
#include <err.h>
#include <fcntl.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/base/arena.h"
#include "tests/bench/meter.h"

#define PAGE (4 * KIB)
#define MEMORY (READ_DEPTH * MIB)

static struct io_uring ring;
static struct iovec buffers[READ_DEPTH];
static uint64_t blocks;
static bool fixed;
static int file;

static void check(int result, const char *action)
{
	if (result < 0)
		errx(1, "cannot %s: %s", action, strerror(-result));
}

/*
 * Pages that are first touched in order may be neighbours, as on no machine that has run for long.
 */
static char *scattered_pages(void)
{
	char *base = mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (base == MAP_FAILED || madvise(base, MEMORY, MADV_NOHUGEPAGE))
		err(1, "cannot map the buffers");
	for (size_t page = 0; page < MIB; page += PAGE) {
		for (size_t buffer = 0; buffer < MEMORY; buffer += MIB)
			base[buffer + page] = 1;
	}
	return base;
}

static char *huge_pages(void)
{
	struct arena arena;

	check(arena_create(&arena, MEMORY, NUMA_NODE_ANY), "map the buffers");
	return arena.base;
}

static void queue_read(int slot)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);
	uint64_t offset = random() % blocks * MIB;

	if (fixed)
		io_uring_prep_read_fixed(sqe, file, buffers[slot].iov_base, MIB, offset, slot);
	else
		io_uring_prep_read(sqe, file, buffers[slot].iov_base, MIB, offset);
	io_uring_sqe_set_data64(sqe, slot);
}

static void keep_reading(struct meter meter)
{
	struct io_uring_cqe *cqe;

	for (int slot = 0; slot < READ_DEPTH; slot++)
		queue_read(slot);
	for (;;) {
		check(io_uring_submit_and_wait(&ring, 1), "submit");
		while (!io_uring_peek_cqe(&ring, &cqe)) {
			check(cqe->res, "read");
			if (!meter_count(&meter, cqe->res, clock_now()))
				return;
			queue_read((int)io_uring_cqe_get_data64(cqe));
			io_uring_cqe_seen(&ring, cqe);
		}
	}
}

int main(int argc, char **argv)
{
	char *memory;

	if (argc != 5)
		errx(2, "usage: bare-ring plain|fixed small|huge SECONDS FILE");
	fixed = !strcmp(argv[1], "fixed");
	memory = strcmp(argv[2], "huge") ? scattered_pages() : huge_pages();
	file = open(argv[4], O_RDONLY | O_DIRECT);
	if (file < 0)
		err(1, "%s", argv[4]);
	blocks = lseek(file, 0, SEEK_END) / MIB;
	if (!blocks)
		errx(1, "%s is smaller than a block", argv[4]);

	for (int slot = 0; slot < READ_DEPTH; slot++)
		buffers[slot] = (struct iovec){ memory + slot * MIB, MIB };
	check(io_uring_queue_init(READ_DEPTH, &ring, 0), "set up io_uring");
	if (fixed)
		check(io_uring_register_buffers(&ring, buffers, READ_DEPTH), "register buffers");
	srandom(clock_now());
	keep_reading(meter_for(strtod(argv[3], NULL)));
	return 0;
}
