/* The memory that callers have registered, and how many reads each region is lent to. */
#include <errno.h>

#include "client/lib/library.h"

static bool overlaps_any(const struct penstock *server, uintptr_t base, size_t size)
{
	for (int i = 0; i < server->region_end; i++) {
		uintptr_t other = (uintptr_t)server->regions[i].base;

		if (base < other + server->regions[i].size && other < base + size)
			return true;
	}
	return false;
}

int region_add(struct penstock *server, void *base, size_t size)
{
	/* Pinning takes long, so the lock that every read needs is not held over it. */
	int region = client_register(server->client, base, size, &library_failure);
	bool overlaps;

	if (region < 0)
		return region;
	pthread_mutex_lock(&server->region_lock);
	overlaps = overlaps_any(server, (uintptr_t)base, size);
	if (!overlaps) {
		server->regions[region].base = base;
		server->regions[region].size = size;
		server->region_end = MAX(server->region_end, region + 1);
	}
	pthread_mutex_unlock(&server->region_lock);
	if (!overlaps)
		return region;
	client_unregister(server->client, region);
	return library_fail(-EEXIST, "some of the %zu bytes at %p are registered already", size,
			    base);
}

static int find(const struct penstock *server, const void *buffer, size_t length)
{
	for (int i = 0; i < server->region_end; i++) {
		const struct region *region = &server->regions[i];
		size_t skipped = (uintptr_t)buffer - (uintptr_t)region->base;

		if (region->size && skipped <= region->size && length <= region->size - skipped)
			return i;
	}
	return -EFAULT;
}

int region_hold(struct penstock *server, const void *buffer, size_t length)
{
	int region;

	pthread_mutex_lock(&server->region_lock);
	region = find(server, buffer, length);
	if (region >= 0)
		server->regions[region].reads++;
	pthread_mutex_unlock(&server->region_lock);
	return region;
}

void region_release(struct penstock *server, int region)
{
	server->regions[region].reads--;
}

int penstock_register(struct penstock *server, void *base, size_t size)
{
	int result = library_check_process(server);

	if (!result && (!base || !size || size > UINTPTR_MAX - (uintptr_t)base))
		return library_fail(-EINVAL, "cannot register %zu bytes at %p", size, base);
	result = result ?: region_add(server, base, size);
	return MIN(result, 0);
}

int penstock_unregister(struct penstock *server, void *base)
{
	int region, error = 0;

	if (library_check_process(server))
		return 0;
	pthread_mutex_lock(&server->region_lock);
	region = find(server, base, 1);
	if (region < 0 || server->regions[region].base != base)
		error = library_fail(-ENOENT, "no registered region starts at %p", base);
	else if (server->regions[region].reads)
		error = library_fail(-EBUSY, "the region at %p is lent to reads; reap them first",
				     base);
	else
		server->regions[region] = (struct region){};
	pthread_mutex_unlock(&server->region_lock);
	if (!error)
		client_unregister(server->client, region);
	return error;
}

static int numa_node(struct penstock *server)
{
	struct context *context = context_take(server);
	int node;

	background_enter(&context->queue->background);
	node = queue_numa_node(context->queue->core);
	background_leave(&context->queue->background);
	context_give_back(context);
	return node;
}

int library_arena_create(struct penstock *server, struct arena *arena, size_t size,
			 unsigned queue_count)
{
	/* Under a low limit, a context's buffer pins about as much as its queue. */
	unsigned context_share = 2;
	int error;

	size = round_up(size, HUGE_PAGE_SIZE);
	error = client_fit_memlock(server->client, queue_count + context_share, &size,
				   &library_failure);
	if (error)
		return error;
	error = arena_create(arena, size, numa_node(server));
	if (error)
		return library_fail(error,
				    "cannot get %zu MiB for buffers: %s; use a smaller depth=",
				    size / MIB, strerror(-error));
	error = penstock_register(server, arena->base, arena->size);
	if (error)
		arena_destroy(arena);
	return error;
}

void library_arena_destroy(struct penstock *server, struct arena *arena)
{
	if (arena->base)
		penstock_unregister(server, arena->base);
	arena_destroy(arena);
}
