/* Finds the interface of an address or a route, and reads what sysfs says of its ports. */
#include "proto/base/nic.h"

#include <ifaddrs.h>
#include <limits.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/sysfs.h"

#define INTERFACE "%s/class/net/%s"
#define RDMA_DEVICE "%s/class/infiniband/%s"
#define NESTING_MAX 8 /* the kernel's */
#define PORT_ACTIVE 4
#define REMEMBERED_MAX 64

static const struct nic no_nic = { .numa_node = NUMA_NODE_ANY, .virtual = true };

static bool says(const char *path, const char *file, const char *wanted)
{
	char text[32];

	return sysfs_text(text, sizeof(text), "%s/%s", path, file) && !strcmp(text, wanted);
}

/* False without hardware. A virtio or USB device has the node of the PCI function above it. */
static bool find_node(const char *path, int *node)
{
	char name[PATH_MAX + 8], device[PATH_MAX], *slash;
	long long found = LLONG_MIN;

	snprintf(name, sizeof(name), "%s/device", path);
	if (!realpath(name, device) || strstr(device, "/devices/virtual/"))
		return false;
	for (; found == LLONG_MIN && (slash = strrchr(device, '/')); *slash = '\0')
		found = sysfs_number(LLONG_MIN, "%s/numa_node", device);
	*node = (int)MAX(found, NUMA_NODE_ANY);
	return true;
}

static void add_port(struct nic *whole, struct nic port)
{
	if (!port.up || port.virtual)
		return;
	whole->numa_node = whole->virtual || whole->numa_node == port.numa_node ? port.numa_node
										: NUMA_NODE_ANY;
	whole->speed += port.speed;
	whole->virtual = false;
}

/* NOLINTNEXTLINE(misc-no-recursion): @depth bounds it */
static struct nic interface_at(const char *path, unsigned depth)
{
	glob_t lower = paths_like("%s/lower_*", path);
	struct nic nic = no_nic;

	for (size_t i = 0; i < lower.gl_pathc && depth < NESTING_MAX; i++) {
		if (!says(lower.gl_pathv[i], "bonding_slave/state", "backup"))
			add_port(&nic, interface_at(lower.gl_pathv[i], depth + 1));
	}
	globfree(&lower);
	/* Drivers that cannot sense a carrier, such as loopback's, never say "up". */
	nic.up = says(path, "operstate", "up") || says(path, "operstate", "unknown");
	/* Only hardware is asked for its speed: a veth makes one up. */
	if (nic.virtual && find_node(path, &nic.numa_node)) {
		long long speed = sysfs_number(0, "%s/speed", path);

		nic.speed = speed > 0 && speed <= INT_MAX ? speed : 0;
		nic.virtual = false;
	}
	return nic;
}

struct nic nic_of_interface(const char *sysfs, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), INTERFACE, sysfs, name);
	return interface_at(path, 0);
}

/* A port that is down has no addresses to name its interface. */
bool nic_interface_of_port(char name[NIC_NAME_SIZE], const char *port_path)
{
	size_t index = strtoul(basename(port_path), NULL, 10) - 1;
	glob_t interfaces;

	name[0] = '\0';
	if (!says(port_path, "link_layer", "Ethernet"))
		return false;
	interfaces = paths_like("%s/../../device/net/*", port_path);
	if (!sysfs_text(name, NIC_NAME_SIZE, "%s/gid_attrs/ndevs/0", port_path) &&
	    !sysfs_text(name, NIC_NAME_SIZE, "%s/../../parent", port_path) &&
	    index < interfaces.gl_pathc)
		snprintf(name, NIC_NAME_SIZE, "%s", basename(interfaces.gl_pathv[index]));
	globfree(&interfaces);
	return name[0];
}

struct nic nic_of_rdma_port(const char *sysfs, const char *device, unsigned port)
{
	char path[PATH_MAX], port_path[PATH_MAX + 32], interface[NIC_NAME_SIZE], rate[64];
	struct nic nic = no_nic;

	snprintf(path, sizeof(path), RDMA_DEVICE, sysfs, device);
	snprintf(port_path, sizeof(port_path), "%s/ports/%u", path, port);
	if (nic_interface_of_port(interface, port_path))
		nic = nic_of_interface(sysfs, interface);
	nic.up = sysfs_number(0, "%s/state", port_path) == PORT_ACTIVE;
	nic.virtual = !find_node(path, &nic.numa_node);
	/* A device that stands for a bond may give the rate of only one of its ports. */
	if (!nic.virtual && sysfs_text(rate, sizeof(rate), "%s/rate", port_path))
		nic.speed = MAX(nic.speed, 1000 * strtoul(rate, NULL, 10));
	return nic;
}

static bool has_host(const struct ifaddrs *entry, const union address *wanted)
{
	uint8_t own[16], other[16];
	union address address = {};

	if (!entry->ifa_addr || entry->ifa_addr->sa_family != wanted->any.sa_family)
		return false;
	memcpy(&address, entry->ifa_addr, address_size(wanted));
	address_pack(&address, own);
	address_pack(wanted, other);
	return address_is_wildcard(wanted) || !memcmp(own, other, sizeof(own));
}

static bool is_wanted(const struct ifaddrs *entry, const union address *locals, unsigned count)
{
	while (count && !has_host(entry, &locals[count - 1]))
		count--;
	return count;
}

unsigned nics_of_addresses(const union address *locals, unsigned count, struct nic *found,
			   unsigned capacity)
{
	unsigned stored = 0;
	struct ifaddrs *all;

	if (getifaddrs(&all))
		return 0;
	for (struct ifaddrs *entry = all; entry && stored < capacity; entry = entry->ifa_next) {
		const struct ifaddrs *first = all;

		*strchrnul(entry->ifa_name, ':') = '\0'; /* a label, as in eth0:1 */
		if (!is_wanted(entry, locals, count))
			continue;
		while (strcmp(first->ifa_name, entry->ifa_name) != 0 ||
		       !is_wanted(first, locals, count))
			first = first->ifa_next;
		if (first == entry)
			found[stored++] = nic_of_interface(SYSFS, entry->ifa_name);
	}
	freeifaddrs(all);
	return stored;
}

struct route_message {
	struct nlmsghdr header;
	struct rtmsg route;
	char attributes[1024];
};

static void add_attribute(struct route_message *message, unsigned type, const void *value,
			  size_t size)
{
	struct rtattr header = { RTA_LENGTH(size), type };
	char *end = (char *)message + message->header.nlmsg_len;

	memcpy(mempcpy(end, &header, sizeof(header)), value, size);
	message->header.nlmsg_len += RTA_SPACE(size);
}

static struct route_message ask_for_route(const union address *local, const union address *remote)
{
	size_t size = remote->any.sa_family == AF_INET ? 4 : 16;
	struct route_message message = {
		{ NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST },
		{ remote->any.sa_family, CHAR_BIT * size, CHAR_BIT * size },
	};
	uint8_t host[16];

	address_pack(local, host);
	add_attribute(&message, RTA_SRC, host + sizeof(host) - size, size);
	address_pack(remote, host);
	add_attribute(&message, RTA_DST, host + sizeof(host) - size, size);
	if (remote->any.sa_family == AF_INET6)
		add_attribute(&message, RTA_OIF, &remote->ipv6.sin6_scope_id, sizeof(uint32_t));
	return message;
}

/* The kernel answers within the send, and unlike getifaddrs() without the RTNL lock. */
static bool find_route(char name[IF_NAMESIZE], const union address *local,
		       const union address *remote)
{
	struct route_message message = ask_for_route(local, remote);
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
	ssize_t left = 0;

	if (fd < 0)
		return false;
	if (send(fd, &message, message.header.nlmsg_len, 0) > 0)
		left = recv(fd, &message, sizeof(message), 0);
	close(fd);
	left -= (ssize_t)offsetof(struct route_message, attributes);
	if (message.header.nlmsg_type != RTM_NEWROUTE)
		return false;
	for (struct rtattr *each = (void *)message.attributes; RTA_OK(each, left);
	     each = RTA_NEXT(each, left)) {
		if (each->rta_type == RTA_OIF)
			return if_indextoname(*(uint32_t *)RTA_DATA(each), name);
	}
	return false;
}

/* A NIC is known by the inode of its folder, which a new one of the same name does not get. */
static struct {
	pthread_mutex_t lock;
	struct {
		ino_t folder;
		struct nic nic;
	} entries[REMEMBERED_MAX];
	unsigned count;
} remembered = { PTHREAD_MUTEX_INITIALIZER };

/* @port is 0 for a network interface. */
static struct nic recall(const char *name, unsigned port)
{
	struct nic nic = no_nic;
	char path[PATH_MAX];
	struct stat folder;

	if (port)
		snprintf(path, sizeof(path), RDMA_DEVICE "/ports/%u", SYSFS, name, port);
	else
		snprintf(path, sizeof(path), INTERFACE, SYSFS, name);
	if (stat(path, &folder))
		return nic;
	pthread_mutex_lock(&remembered.lock);
	for (unsigned i = 0; i < MIN(remembered.count, REMEMBERED_MAX); i++) {
		if (remembered.entries[i].folder == folder.st_ino)
			nic = remembered.entries[i].nic;
	}
	pthread_mutex_unlock(&remembered.lock);
	if (nic.up)
		return nic;

	nic = port ? nic_of_rdma_port(SYSFS, name, port) : nic_of_interface(SYSFS, name);
	pthread_mutex_lock(&remembered.lock);
	if (nic.up) {
		remembered.entries[remembered.count % REMEMBERED_MAX].folder = folder.st_ino;
		remembered.entries[remembered.count++ % REMEMBERED_MAX].nic = nic;
	}
	pthread_mutex_unlock(&remembered.lock);
	return nic;
}

struct nic nic_of_tcp_connection(const union address *local, const union address *remote)
{
	char name[IF_NAMESIZE];

	return find_route(name, local, remote) ? recall(name, 0) : no_nic;
}

struct nic nic_of_rdma_connection(const char *device, unsigned port)
{
	return recall(device, MAX(port, 1));
}
