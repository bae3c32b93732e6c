/* How NICs and NVMe drives are attached (PCIe link, IOMMU, NUMA node), and the drives' limits. */
#include <stdio.h>
#include <unistd.h>

#include "client/cli/doctor/doctor.h"
#include "proto/base/arena.h"
#include "proto/base/sysfs.h"

#define NODE "/sys/devices/system/node/node%lld"
#define CONTROLLERS "/sys/class/nvme/*"

struct pcie_link {
	double speed; /* GT/s; 0 if there is no such link */
	long long lanes;
};

/* @which is "current" or "max". */
static struct pcie_link link_of(const char *function, const char *which)
{
	char speed[32];

	sysfs_text(speed, sizeof(speed), "%s/%s_link_speed", function, which);
	return (struct pcie_link){ strtod(speed, NULL),
				   sysfs_number(0, "%s/%s_link_width", function, which) };
}

static bool falls_short(struct pcie_link link, struct pcie_link of)
{
	return link.speed < of.speed || link.lanes < of.lanes;
}

static void check_link(const char *path)
{
	char name[PATH_MAX], function[PATH_MAX];
	struct pcie_link link, most, slot;

	snprintf(name, sizeof(name), "%s/device", path);
	if (!realpath(name, function))
		return;
	link = link_of(function, "current");
	most = link_of(function, "max");
	if (link.speed <= 0 || !link.lanes)
		return;
	finding(falls_short(link, most) ? WARNING : FINE, "pcie",
		"%s runs at %g GT/s x%lld, and can do %g GT/s x%lld", basename(path), link.speed,
		link.lanes, most.speed, most.lanes);
	if (!falls_short(link, most))
		return;

	*strrchr(function, '/') = '\0'; /* now the bridge above it */
	slot = link_of(function, "max");
	if (falls_short(slot, most))
		remedy("dmidecode -t slot  # this slot is the limit: move the card to a better "
		       "one");
	else
		remedy("setpci -s %s CAP_EXP+10.w=20:20  # retrains the link; else reseat the card",
		       quoted(basename(function)).text);
}

static void check_iommu(const glob_t *devices)
{
	const char *first = NULL;
	unsigned count = 0;
	char type[32];

	for (size_t i = 0; i < devices->gl_pathc; i++) {
		if (sysfs_text(type, sizeof(type), "%s/device/iommu_group/type",
			       devices->gl_pathv[i]) &&
		    !strncmp(type, "DMA", 3) && !count++)
			first = basename(devices->gl_pathv[i]);
	}
	if (!count) {
		finding(FINE, "iommu", "no NIC or drive has its DMA translated");
		return;
	}
	finding(WARNING, "iommu",
		"DMA is translated for %u of %zu devices, such as %s; that costs time, and may cut "
		"requests to 128 KiB",
		count, devices->gl_pathc, first);
	remedy("echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX iommu.passthrough=1\"' > "
	       "/etc/default/grub.d/iommu.cfg && update-grub  # then reboot; devices can then "
	       "reach all memory");
}

static long long node_of(const char *path)
{
	return sysfs_number(NUMA_NODE_ANY, "%s/device/numa_node", path);
}

/* The first @nic_count of @devices are the NICs. */
static bool is_far_from_nics(const glob_t *devices, size_t nic_count, const char *drive)
{
	long long node = node_of(drive);

	for (size_t i = 0; i < nic_count; i++) {
		if (node_of(devices->gl_pathv[i]) == node ||
		    node_of(devices->gl_pathv[i]) == NUMA_NODE_ANY)
			return false;
	}
	return nic_count && node != NUMA_NODE_ANY;
}

static bool check_cores_near(const char *nic)
{
	long long node = node_of(nic);
	cpu_set_t allowed;
	char cores[256], core[PATH_MAX];

	if (node == NUMA_NODE_ANY || sched_getaffinity(0, sizeof(allowed), &allowed) ||
	    !sysfs_text(cores, sizeof(cores), NODE "/cpulist", node))
		return true;
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		snprintf(core, sizeof(core), NODE "/cpu%d", node, cpu);
		if (CPU_ISSET(cpu, &allowed) && !access(core, F_OK))
			return true;
	}
	finding(WARNING, "numa", "%s is on node %lld, but this process may use no core there",
		basename(nic), node);
	remedy("taskset -c %s COMMAND  # or give its cpuset some of these cores",
	       quoted(cores).text);
	return false;
}

static void check_numa(const glob_t *devices, size_t nic_count)
{
	bool fine = true;

	for (size_t i = 0; i < devices->gl_pathc; i++) {
		const char *path = devices->gl_pathv[i];

		if (i < nic_count) {
			fine &= check_cores_near(path);
		} else if (is_far_from_nics(devices, nic_count, path)) {
			finding(WARNING, "numa",
				"%s is on node %lld, which has no RDMA NIC, so its data crosses "
				"between sockets",
				basename(path), node_of(path));
			remedy("lstopo-no-graphics  # shows the slots: move the drive to node "
			       "%lld, "
			       "or add a NIC",
			       node_of(devices->gl_pathv[0]));
			fine = false;
		}
	}
	if (fine)
		finding(FINE, "numa", "no drive or core is known to be far from the NICs");
}

static void check_drive(const char *path)
{
	long long limit = sysfs_number(0, "%s/queue/max_sectors_kb", path);
	long long most = sysfs_number(0, "%s/queue/max_hw_sectors_kb", path);
	long long wanted = MIN(most, (long long)(WIRE_BLOCK_SIZE / KIB));
	char schedulers[128];

	/* A hidden one is a path of a drive that is listed itself. */
	if (sysfs_number(0, "%s/hidden", path))
		return;
	finding(limit < wanted ? WARNING : FINE, "drive",
		"%s takes requests of %lld KiB in %lld segments, and can do %lld KiB",
		basename(path), limit, sysfs_number(0, "%s/queue/max_segments", path), most);
	if (limit < wanted)
		remedy("echo %lld > %s/queue/max_sectors_kb", wanted, quoted(path).text);

	sysfs_text(schedulers, sizeof(schedulers), "%s/queue/scheduler", path);
	if (strchr(schedulers, '[') && !strstr(schedulers, "[none]")) {
		finding(WARNING, "drive", "%s has an I/O scheduler, which only adds time: %s",
			basename(path), schedulers);
		remedy("echo none > %s/queue/scheduler", quoted(path).text);
	}
}

void check_devices(void)
{
	glob_t devices = paths_like(RDMA_DEVICES), drives = paths_like("/sys/block/nvme*");
	size_t nic_count = devices.gl_pathc;

	glob(CONTROLLERS, GLOB_APPEND, NULL, &devices);
	for (size_t i = 0; i < devices.gl_pathc; i++)
		check_link(devices.gl_pathv[i]);
	if (devices.gl_pathc)
		check_iommu(&devices);
	if (nic_count)
		check_numa(&devices, nic_count);
	for (size_t i = 0; i < drives.gl_pathc; i++)
		check_drive(drives.gl_pathv[i]);
	globfree(&devices);
	globfree(&drives);
}
