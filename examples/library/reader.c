/*
 * Copies a file or a drive to standard output through libpenstock, with several reads in flight.
 *
 *	cc reader.c $(pkg-config --cflags --libs penstock) -o reader
 *	./reader HOST:/PATH [OPTIONS] > copy
 */
#include <penstock.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK (1UL << 20)
#define SLOTS 4 /* few enough for the usual memlock limit of 8 MiB */

static char buffers[SLOTS][BLOCK];
static int64_t lengths[SLOTS]; /* negative until the slot's read has ended */

static int64_t check(int64_t result)
{
	if (result >= 0)
		return result;
	fprintf(stderr, "reader: %s\n", penstock_error());
	exit(EXIT_FAILURE);
}

static void request(struct penstock_queue *queue, struct penstock_file *file, uint64_t block)
{
	uint64_t slot = block % SLOTS;
	struct penstock_read read = { file, buffers[slot], BLOCK, block * BLOCK, slot };

	lengths[slot] = -1;
	check(penstock_submit(queue, &read, 1));
}

/* Reads end in any order, so others may come before the one that is wanted. */
static size_t await(struct penstock_queue *queue, uint64_t slot)
{
	struct penstock_completion completion;

	while (lengths[slot] < 0) {
		check(penstock_reap(queue, &completion, 1, -1));
		lengths[completion.tag] = check(completion.result);
	}
	return lengths[slot];
}

int main(int argc, char **argv)
{
	struct penstock_queue *queue;
	struct penstock_file *file;
	struct penstock *server;
	size_t length = BLOCK;

	if (argc < 2 || argc > 3) {
		fputs("usage: reader HOST:/PATH [OPTIONS]\n", stderr);
		return 2;
	}
	check(penstock_connect(argv[1], argv[2], &server));
	check(penstock_open(server, "", &file, NULL));
	check(penstock_register(server, buffers, sizeof(buffers)));
	check(penstock_queue_create(server, &queue));

	for (uint64_t block = 0; block < SLOTS; block++)
		request(queue, file, block);
	/* Only the end of the file makes a read short. */
	for (uint64_t block = 0; length == BLOCK; block++) {
		length = await(queue, block % SLOTS);
		if (fwrite(buffers[block % SLOTS], 1, length, stdout) < length || fflush(stdout)) {
			perror("reader: cannot write");
			exit(EXIT_FAILURE);
		}
		request(queue, file, block + SLOTS);
	}

	penstock_queue_destroy(queue); /* this ends the reads that are left */
	penstock_close(file);
	check(penstock_disconnect(server));
	return EXIT_SUCCESS;
}
