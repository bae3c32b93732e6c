/* Maps arenas from hugetlb where pages are reserved, and else as transparent huge pages. */
#include "proto/base/arena.h"

#include <errno.h>
#include <linux/mman.h>
#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/base/cgroup.h"
#include "proto/base/sysfs.h"

/* The rest is for sockets, the page cache, and whatever else runs in the cgroup. */
#define BUFFER_SHARE 4
#define LEAST_BESIDE_BUFFERS (8 * MIB)

static char *map(size_t size, int flags)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static char *map_aligned(size_t size)
{
	char *raw = map(size + HUGE_PAGE_SIZE, 0);
	size_t skipped = -(uintptr_t)raw % HUGE_PAGE_SIZE;

	if (raw == MAP_FAILED)
		return raw;
	munmap(raw, skipped);
	munmap(raw + skipped + size, HUGE_PAGE_SIZE - skipped);
	madvise(raw + skipped, size, MADV_HUGEPAGE);
	return raw + skipped;
}

static void prefer_node(char *base, size_t size, int node)
{
	struct bitmask *nodes = numa_allocate_nodemask();

	numa_bitmask_setbit(nodes, node);
	mbind(base, size, MPOL_PREFERRED, nodes->maskp, nodes->size + 1, 0);
	numa_free_nodemask(nodes);
}

static int populate(char *base, size_t size, int node)
{
	int error;

	if (base == MAP_FAILED)
		return -errno;
	if (node != NUMA_NODE_ANY)
		prefer_node(base, size, node);
	/* Unlike a touch, this reports a cgroup's hugetlb limit as an error and not as SIGBUS. */
	if (!madvise(base, size, MADV_DONTFORK) && !madvise(base, size, MADV_POPULATE_WRITE))
		return 0;
	error = -errno;
	munmap(base, size);
	return error;
}

size_t memory_limit(void)
{
	double limit = cgroup_memory_limit();

	return (size_t)MIN((double)sysconf(_SC_PHYS_PAGES) * getpagesize(), limit);
}

size_t memory_for_buffers(size_t limit)
{
	return MAX(round_down(limit / BUFFER_SHARE, HUGE_PAGE_SIZE), HUGE_PAGE_SIZE);
}

/* Beyond the limit, populating does not fail: the kernel kills. Hugetlb pages do not count. */
static bool fits_memory(size_t size)
{
	size_t used = sysfs_field("RssAnon:", "/proc/self/status") * KIB;

	return used + size + LEAST_BESIDE_BUFFERS <= memory_limit();
}

int arena_create(struct arena *arena, size_t size, int node)
{
	char *base;
	int error;

	size = round_up(size, HUGE_PAGE_SIZE);
	if (size / getpagesize() > (size_t)sysconf(_SC_PHYS_PAGES))
		return -ENOMEM;
	base = map(size, MAP_HUGETLB | MAP_HUGE_2MB);
	error = populate(base, size, node);
	if (error && !fits_memory(size))
		return -ENOMEM;
	if (error) {
		base = map_aligned(size);
		error = populate(base, size, node);
	}
	if (!error)
		*arena = (struct arena){ base, size };
	return error;
}

void arena_destroy(struct arena *arena)
{
	if (arena->base)
		munmap(arena->base, arena->size);
	*arena = (struct arena){};
}

/* CAP_IPC_LOCK lifts the limit only in the first user namespace, so ask the kernel by trying. */
size_t memlock_limit(void)
{
	struct rlimit limit;
	size_t beyond;
	bool exempt;
	char *probe;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return SIZE_MAX;
	beyond = limit.rlim_cur + MIB;
	probe = map(beyond, MAP_NORESERVE);
	if (probe == MAP_FAILED)
		return limit.rlim_cur;
	exempt = !mlock2(probe, beyond, MLOCK_ONFAULT);
	munmap(probe, beyond);
	return exempt ? SIZE_MAX : limit.rlim_cur;
}
