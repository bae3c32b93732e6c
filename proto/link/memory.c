/* Registers regions with RDMA devices: every region with every device that a link has used. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "proto/base/arena.h"
#include "proto/link/rdma.h"

/* The figure that we advise must also cover the queues and the least buffers that come next. */
#define PINNED_HEADROOM (16 * MIB)

struct link_memory {
	pthread_mutex_t lock;
	unsigned access;
	struct iovec regions[LINK_REGIONS_MAX];
	struct list domains;
};

static size_t ring_size(unsigned entries, size_t entry_size)
{
	return power_of_two_within(2 * entries - 1) * entry_size;
}

/* No verb tells this. The sizes are those of mlx5, and each piece pins whole pages. */
size_t link_pinned_size(unsigned window)
{
	size_t page = getpagesize(), doorbells = page;
	size_t cells = (RDMA_SEND_CELLS + window) * RDMA_CELL_SIZE + page; /* not aligned */
	size_t pair = ring_size(2 * RDMA_SEND_CELLS, 512) + ring_size(window, 16);
	size_t completions = ring_size(window + 2 * RDMA_SEND_CELLS + 1, 64);

	return round_up(cells, page) + round_up(pair, page) + round_up(completions, page) +
	       doorbells;
}

int rdma_explain(struct failure *failure, const char *action, size_t size)
{
	int error = errno ?: EIO;
	size_t limit = memlock_limit();

	if ((error == ENOMEM || error == EPERM) && limit != SIZE_MAX)
		return fail(failure, -ENOMEM,
			    "cannot %s: the memlock limit of %zu KiB is too low; raise it to %zu "
			    "KiB (ulimit -l)",
			    action, limit / KIB,
			    (limit + round_up(size, MIB) + PINNED_HEADROOM) / KIB);
	return fail(failure, -error, "cannot %s: %s", action, strerror(error));
}

struct link_memory *link_memory_create(bool peer_writes)
{
	struct link_memory *memory = calloc(1, sizeof(*memory));

	if (!memory)
		return NULL;
	pthread_mutex_init(&memory->lock, NULL);
	list_init(&memory->domains);
	/* Data is used only after the completion behind it, so its writes may land in any order. */
	memory->access = IBV_ACCESS_RELAXED_ORDERING;
	if (peer_writes)
		memory->access |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	return memory;
}

static int register_region(struct link_memory *memory, struct rdma_domain *domain, int region,
			   struct failure *failure)
{
	struct iovec *range = &memory->regions[region];

	domain->regions[region] =
		ibv_reg_mr(domain->pd, range->iov_base, range->iov_len, memory->access);
	if (!domain->regions[region])
		return rdma_explain(failure, "register buffers with the NIC", range->iov_len);
	return 0;
}

static void deregister_region(struct rdma_domain *domain, int region)
{
	if (domain->regions[region])
		ibv_dereg_mr(domain->regions[region]);
	domain->regions[region] = NULL;
}

static void destroy_domain(struct rdma_domain *domain)
{
	for (int region = 0; region < LINK_REGIONS_MAX; region++)
		deregister_region(domain, region);
	if (domain->pd)
		ibv_dealloc_pd(domain->pd);
	if (domain->device_hold)
		rdma_free_devices(domain->device_hold);
	free(domain);
}

static int create_domain(struct link_memory *memory, struct ibv_context *device,
			 struct rdma_domain **result, struct failure *failure)
{
	struct rdma_domain *domain = calloc(1, sizeof(*domain));
	int error = 0;

	if (!domain)
		return fail(failure, -ENOMEM, "out of memory");
	domain->device = device;
	domain->device_hold = rdma_get_devices(NULL);
	domain->pd = ibv_alloc_pd(device);
	if (!domain->pd)
		error = rdma_explain(failure, "make a protection domain", 0);
	for (int region = 0; !error && region < LINK_REGIONS_MAX; region++) {
		if (memory->regions[region].iov_base)
			error = register_region(memory, domain, region, failure);
	}
	if (error) {
		destroy_domain(domain);
		return error;
	}
	list_append(&memory->domains, &domain->entry);
	*result = domain;
	return 0;
}

int rdma_domain_get(struct link_memory *memory, struct ibv_context *device,
		    struct rdma_domain **result, struct failure *failure)
{
	int error = 0;

	*result = NULL;
	pthread_mutex_lock(&memory->lock);
	list_for_each(domain, &memory->domains, struct rdma_domain, entry) {
		if (domain->device == device)
			*result = domain;
	}
	if (!*result)
		error = create_domain(memory, device, result, failure);
	if (*result)
		(*result)->links++;
	pthread_mutex_unlock(&memory->lock);
	return error;
}

void rdma_domain_put(struct rdma_domain *domain)
{
	if (domain)
		domain->links--;
}

void link_memory_destroy(struct link_memory *memory)
{
	struct rdma_domain *domain;

	if (!memory)
		return;
	while ((domain = list_pop(&memory->domains, struct rdma_domain, entry)))
		destroy_domain(domain);
	free(memory);
}

int link_memory_add(struct link_memory *memory, void *base, size_t size, struct failure *failure)
{
	int region = 0, error = 0;

	pthread_mutex_lock(&memory->lock);
	while (region < LINK_REGIONS_MAX && memory->regions[region].iov_base)
		region++;
	if (region == LINK_REGIONS_MAX) {
		pthread_mutex_unlock(&memory->lock);
		return fail(failure, -ENOSPC,
			    "%d buffers are registered already; use fewer, larger ones",
			    LINK_REGIONS_MAX);
	}
	memory->regions[region] = (struct iovec){ base, size };
	list_for_each_safe(domain, &memory->domains, struct rdma_domain, entry) {
		error = register_region(memory, domain, region, failure);
		/* TCP needs no registration, so this is left for the device's next link to find. */
		if (error && !domain->links) {
			list_remove(&domain->entry);
			destroy_domain(domain);
			error = 0;
		}
		if (error)
			break;
	}
	pthread_mutex_unlock(&memory->lock);
	if (error)
		link_memory_remove(memory, region);
	return error ?: region;
}

void link_memory_remove(struct link_memory *memory, int region)
{
	pthread_mutex_lock(&memory->lock);
	list_for_each(domain, &memory->domains, struct rdma_domain, entry)
		deregister_region(domain, region);
	memory->regions[region] = (struct iovec){};
	pthread_mutex_unlock(&memory->lock);
}

void rdma_open_devices(void)
{
	struct ibv_context **devices = rdma_get_devices(NULL);

	/* librdmacm keeps them open, and does not try again those that failed. */
	if (devices)
		rdma_free_devices(devices);
}

static bool has_active_port(struct ibv_context *device)
{
	struct ibv_port_attr port;

	for (uint8_t number = 1; number && !ibv_query_port(device, number, &port); number++) {
		if (port.state == IBV_PORT_ACTIVE)
			return true;
	}
	return false;
}

static bool brings_links(struct ibv_context *device, const struct listener *const *listeners,
			 unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		if (!listeners[i]->device || listeners[i]->device == device)
			return has_active_port(device);
	}
	return false;
}

unsigned link_rdma_devices(const struct listener *const *listeners, unsigned count)
{
	struct ibv_context **devices = count ? rdma_get_devices(NULL) : NULL;
	unsigned found = 0;

	if (!devices)
		return 0;
	for (struct ibv_context **device = devices; *device; device++)
		found += brings_links(*device, listeners, count);
	rdma_free_devices(devices);
	return found;
}

void link_memory_prepare(struct link_memory *memory, const struct listener *const *listeners,
			 unsigned count)
{
	struct ibv_context **devices = rdma_get_devices(NULL);
	struct rdma_domain *domain;
	struct failure failure;

	if (!devices)
		return;
	for (struct ibv_context **device = devices; *device; device++) {
		if (!brings_links(*device, listeners, count))
			continue;
		if (rdma_domain_get(memory, *device, &domain, &failure))
			log_line("%s: %s; its clients get no RDMA while that lasts",
				 (*device)->device->name, failure.text);
		rdma_domain_put(domain);
	}
	rdma_free_devices(devices);
}

void link_notice_devices(void)
{
	/* Without the kernel's RDMA core, asking would wait for modprobe. */
	struct ibv_device **devices =
		access("/sys/class/infiniband", F_OK) ? NULL : ibv_get_device_list(NULL);

	if (devices)
		ibv_free_device_list(devices);
}
