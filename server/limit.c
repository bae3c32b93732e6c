/* Divides the open files and the memory. */
#include "server/limit.h"

/* A mount on a fast rail has up to 32 connections, so the most is for a thousand such. */
#define CONNECTIONS_USUAL 4096
#define CONNECTIONS_MAX 32768
/* Eight times what one pins over RDMA. */
#define MEMORY_PER_CONNECTION (4 * MIB)

struct limits limits_choose(unsigned files, size_t memory)
{
	size_t affordable = MAX(memory / MEMORY_PER_CONNECTION, CONNECTIONS_USUAL);
	/* For loops, listeners, streams and queries under way. */
	unsigned spare = MIN(files / 3, 2048);
	struct limits limits;

	limits.connections = MIN(files / 5, MIN(affordable, CONNECTIONS_MAX));
	/* With fewer than there are listers, each loses its place while it waits. */
	limits.cursors = MIN(files / 16, 4096);
	limits.pool_threads = MAX(MIN(files / 32, 32), 2);
	limits.descriptors = files - spare - limits.cursors;
	return limits;
}
