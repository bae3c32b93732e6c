/*
 * array DRIVES FILE: mounts over FILE a RAID 0 of zeros. Each drive moves its chunks in order of
 * arrival, and any number of reads may wait out the latency.
 */
#include <err.h>
#include <fuse.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "proto/base/clock.h"
#include "proto/base/macros.h"

#define DRIVES_MAX 64
#define CHUNK (512 * KIB)
#define CHUNK_TIME (5 * MILLISECOND)
#define LATENCY MILLISECOND

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t idle_at[DRIVES_MAX];
static unsigned drives;

static int describe(const char *path, struct stat *status, struct fuse_file_info *file)
{
	*status = (struct stat){ .st_mode = S_IFREG | 0444, .st_nlink = 1, .st_size = 65536 * MIB };
	return 0;
}

static int read_zeros(const char *path, char *bytes, size_t size, off_t offset,
		      struct fuse_file_info *file)
{
	uint64_t now = clock_now(), due = now, piece;

	pthread_mutex_lock(&lock);
	for (uint64_t at = offset; at < offset + size; at += piece) {
		uint64_t *drive = &idle_at[at / CHUNK % drives];

		piece = MIN(offset + size - at, CHUNK - at % CHUNK);
		*drive = MAX(*drive, now) + CHUNK_TIME * piece / CHUNK;
		due = MAX(due, *drive + LATENCY);
	}
	pthread_mutex_unlock(&lock);
	memset(bytes, 0, size);
	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
			&(struct timespec){ (time_t)(due / SECOND), (long)(due % SECOND) }, NULL);
	return (int)size;
}

static void *start(struct fuse_conn_info *connection, struct fuse_config *config)
{
	connection->max_background = 256;
	return NULL;
}

int main(int argc, char **argv)
{
	static const struct fuse_operations operations = { .init = start,
							   .getattr = describe,
							   .read = read_zeros };

	drives = argc == 3 ? strtoul(argv[1], NULL, 10) : 0;
	if (!drives || drives > DRIVES_MAX)
		errx(2, "usage: array DRIVES FILE");
	return fuse_main(4, ((char *[]){ argv[0], "-f", "-omax_threads=256", argv[2], NULL }),
			 &operations, NULL);
}
