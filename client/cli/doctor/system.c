/* What the kernel allows this process: locked memory, huge pages, io_uring, FUSE and CPU time. */
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/cli/doctor/doctor.h"
#include "proto/base/arena.h"
#include "proto/base/cgroup.h"
#include "proto/base/cpus.h"
#include "proto/base/sysfs.h"

#define TRANSPARENT "/sys/kernel/mm/transparent_hugepage"
#define TRANSPARENT_PAGES TRANSPARENT "/enabled"
#define TRANSPARENT_2_MIB TRANSPARENT "/hugepages-2048kB/enabled"
#define RESERVED_PAGES "/sys/kernel/mm/hugepages/hugepages-2048kB"
#define USUAL_THREADS 8

/* SINGLE_ISSUER and DEFER_TASKRUN, as penstockd wants. Headers before Linux 6.1 lack the names. */
#define SERVER_RING_FLAGS (1U << 12 | 1U << 13)

/* The files of one version of cgroups. */
struct hierarchy {
	const char *root, *weight, *quota, *no_quota;
	long long usual_weight;
};

static size_t buffers_wanted(const struct options *options)
{
	return options->memory == SETTING_UNSET ? 2 * MIB * options->depth : options->memory;
}

static void check_memlock(const struct options *options, bool client)
{
	size_t limit = memlock_limit();
	size_t queues = USUAL_THREADS * link_pinned_size(client_window(options));
	size_t wanted = (buffers_wanted(options) + queues) * (1 + options->rails.count);

	if (limit == SIZE_MAX) {
		finding(FINE, "memlock", "no limit");
	} else if (client && options->transport == TRANSPORT_TCP) {
		finding(FINE, "memlock", "%zu KiB, and a client on TCP locks nothing", limit / KIB);
	} else if (limit >= wanted) {
		finding(FINE, "memlock",
			"%zu MiB, enough for a mount; penstockd says if it needs more",
			limit / MIB);
	} else {
		finding(WARNING, "memlock",
			"the limit of %zu KiB shrinks the buffers of a server, and of a mount on "
			"RDMA, which wants %zu MiB",
			limit / KIB, wanted / MIB);
		remedy("printf '%%s - memlock unlimited\\n' '*' root > "
		       "/etc/security/limits.d/penstock.conf  # then log in again; for a service, "
		       "LimitMEMLOCK=infinity");
	}
}

/*
 * The file that says whether transparent pages of our size are on; it need not exist. With base
 * pages of 16 or 64 KiB the usual ones have 32 or 512 MiB, which the buffers are not aligned to.
 */
static const char *transparent_switch(void)
{
	char modes[64];
	bool has_own = sysfs_text(modes, sizeof(modes), TRANSPARENT_2_MIB);

	if (has_own)
		return strstr(modes, "[inherit]") ? TRANSPARENT_PAGES : TRANSPARENT_2_MIB;
	return sysfs_number(0, TRANSPARENT "/hpage_pmd_size") > (long long)HUGE_PAGE_SIZE
		       ? TRANSPARENT_2_MIB
		       : TRANSPARENT_PAGES;
}

static void check_huge_pages(const struct options *options)
{
	size_t reserved = sysfs_number(0, RESERVED_PAGES "/free_hugepages") * HUGE_PAGE_SIZE;
	const char *transparent = transparent_switch();
	char modes[64];
	bool has_transparent = sysfs_text(modes, sizeof(modes), "%s", transparent);

	if (reserved >= buffers_wanted(options)) {
		finding(FINE, "huge pages", "%zu MiB are reserved and free", reserved / MIB);
	} else if (has_transparent && !strstr(modes, "[never]")) {
		finding(FINE, "huge pages", "transparent ones are on");
	} else {
		finding(WARNING, "huge pages",
			"transparent ones of 2 MiB are off, and too few are reserved");
		if (has_transparent)
			remedy("echo madvise > %s", transparent);
		else
			remedy("echo %zu > " RESERVED_PAGES "/nr_hugepages",
			       (size_t)sysfs_number(0, RESERVED_PAGES "/nr_hugepages") +
				       howmany(buffers_wanted(options) - reserved, HUGE_PAGE_SIZE));
	}
}

static void check_io_uring(bool client)
{
	struct io_uring_params parameters = { .flags = SERVER_RING_FLAGS };
	int fd = (int)syscall(SYS_io_uring_setup, 1, &parameters), error = errno;

	if (fd >= 0) {
		close(fd);
		finding(FINE, "io_uring", "allowed");
		return;
	}
	finding(client ? FINE : WARNING, "io_uring", "%s (%s); only penstockd needs it",
		error == EINVAL ? "too old" : "forbidden", strerror(error));
	if (client)
		return;
	if (error == EINVAL)
		remedy("apt install linux-image-$(dpkg --print-architecture)  # Linux 6.1 or "
		       "later");
	else if (error == ENOMEM)
		remedy("ulimit -l unlimited");
	else if (sysfs_number(0, "/proc/sys/kernel/io_uring_disabled"))
		remedy("sysctl kernel.io_uring_disabled=0");
	else
		remedy("docker run --security-opt seccomp=PROFILE ...  # one that allows "
		       "io_uring_setup, io_uring_enter and io_uring_register");
}

static void check_fuse(void)
{
	int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC), error = errno;

	if (fd < 0) {
		finding(WARNING, "fuse", "cannot open /dev/fuse (%s), so nothing can be mounted",
			strerror(error));
		remedy(error == EACCES ? "chmod 666 /dev/fuse"
				       : "modprobe fuse  # a container needs --device /dev/fuse");
		return;
	}
	close(fd);
	if (geteuid() && access("/usr/bin/fusermount3", X_OK) && access("/bin/fusermount3", X_OK)) {
		finding(WARNING, "fuse", "without fusermount3, only root can mount");
		remedy("apt install fuse3");
	} else {
		finding(FINE, "fuse", "/dev/fuse can be opened");
	}
}

static bool check_weight(const struct hierarchy *hierarchy, const char *group)
{
	long long usual = hierarchy->usual_weight;
	long long weight = sysfs_number(usual, "%s/%s", group, hierarchy->weight);

	if (weight >= usual / 2 && weight <= 2 * usual)
		return true;
	finding(WARNING, "cgroup", "%s has %s %lld where %lld is usual, so %s", group,
		hierarchy->weight, weight, usual,
		weight > usual ? "workers can starve the kernel's work on their behalf"
			       : "any busy neighbour starves the workers");
	remedy("echo %lld > %s/%s  # %s", usual, quoted(group).text, hierarchy->weight,
	       weight > usual ? "or mount with poll=0" : "in Kubernetes, request whole CPUs");
	return false;
}

static bool check_quota(const struct hierarchy *hierarchy, const char *group)
{
	if (sysfs_number(0, "%s/%s", group, hierarchy->quota) <= 0)
		return true;
	finding(WARNING, "cgroup",
		"%s has a CPU quota; reads stall whenever this process has had %g cores' worth",
		group, cgroup_cpu_quota());
	remedy("echo %s > %s/%s  # in Kubernetes, drop the CPU limit", hierarchy->no_quota,
	       quoted(group).text, hierarchy->quota);
	return false;
}

/* @line is from /proc/self/cgroup. What is set on a parent binds its children too. */
static bool check_groups(const char *line)
{
	static const struct hierarchy first = { "/sys/fs/cgroup/cpu", "cpu.shares",
						"cpu.cfs_quota_us", "-1", 1024 },
				      second = { "/sys/fs/cgroup", "cpu.weight", "cpu.max", "max",
						 100 };
	const struct hierarchy *hierarchy = strstr(line, "::/") ? &second : &first;
	const char *own = strchr(line, '/');
	char group[PATH_MAX];
	bool fine = true;

	if (!own || (hierarchy == &first && !strstr(line, ":cpu:") && !strstr(line, ":cpu,")))
		return true;
	snprintf(group, sizeof(group), "%s%s", hierarchy->root, own[1] ? own : "");
	for (; strlen(group) >= strlen(hierarchy->root); *strrchr(group, '/') = '\0') {
		fine &= check_weight(hierarchy, group);
		fine &= check_quota(hierarchy, group);
	}
	return fine;
}

static void check_cgroups(void)
{
	char text[16 * KIB], *rest = text;
	bool fine = true;

	sysfs_text(text, sizeof(text), "/proc/self/cgroup");
	while (rest)
		fine &= check_groups(strsep(&rest, "\n"));
	if (fine)
		finding(FINE, "cgroup", "usual CPU weight, and no quota");
}

void check_system(const struct options *options, bool client)
{
	check_memlock(options, client);
	check_huge_pages(options);
	check_io_uring(client);
	check_fuse();
	check_cgroups();
}
