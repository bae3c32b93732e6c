/* RDMA devices: whether programs can use them, and the state, MTU and RoCE version of each port. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <unistd.h>

#include "client/cli/doctor/doctor.h"
#include "proto/base/nic.h"
#include "proto/base/sysfs.h"

#define MANAGER "/dev/infiniband/rdma_cm"
#define ROCE_SETTINGS "/sys/kernel/config/rdma_cm"
#define LARGEST_PACKET 4096
#define ROCE_HEADERS 96
#define GIDS_LOOKED_AT 16

struct port {
	const char *path, *device, *number;
	struct ibv_context *context;   /* or NULL */
	char interface[NIC_NAME_SIZE]; /* RoCE's and iWARP's; else empty */
};

static void explain_node(enum verdict verdict, const char *what, int error)
{
	finding(verdict, "rdma", "cannot open %s: %s", what, strerror(error));
	if (error == EACCES)
		remedy("chmod 666 /dev/infiniband/rdma_cm /dev/infiniband/uverbs*");
	else
		remedy("modprobe -a ib_uverbs rdma_ucm  # a container needs --device "
		       "/dev/infiniband");
}

static struct ibv_context *open_device(const char *path, enum verdict if_broken)
{
	glob_t nodes = paths_like("/dev/infiniband/uverbs*");
	struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
	struct ibv_context *context = NULL;
	const char *name = basename(path);

	while (device && *device && strcmp(ibv_get_device_name(*device), name) != 0)
		device++;
	if (device && *device) {
		context = ibv_open_device(*device);
		if (context)
			finding(FINE, "rdma", "%s can be used", name);
		else
			explain_node(if_broken, name, errno);
	} else if (!nodes.gl_pathc) {
		explain_node(if_broken, name, ENOENT);
	} else {
		finding(if_broken, "rdma", "libibverbs has no driver for %s", name);
		remedy("apt install ibverbs-providers  # libibverbs on Red Hat");
	}
	if (devices)
		ibv_free_device_list(devices);
	globfree(&nodes);
	return context;
}

static bool check_state(const struct port *port, const char *layer)
{
	char state[32], rate[64];

	sysfs_text(state, sizeof(state), "%s/state", port->path);
	sysfs_text(rate, sizeof(rate), "%s/rate", port->path);
	if (strtol(state, NULL, 10) == IBV_PORT_ACTIVE) {
		finding(FINE, "port", "%s/%s is active: %s, %s", port->device, port->number, layer,
			rate);
		return true;
	}
	finding(WARNING, "port", "%s/%s is not active, but in state %s", port->device, port->number,
		state);
	if (port->interface[0])
		remedy("ip link set dev %s up  # if it is, check the cable and the switch",
		       quoted(port->interface).text);
	else if (strtol(state, NULL, 10) == IBV_PORT_DOWN)
		remedy("ibportstate -C %s -P %s -D 0 %s enable  # and check the cable",
		       quoted(port->device).text, port->number, port->number);
	else
		remedy("systemctl start opensm  # the fabric needs one subnet manager");
	return false;
}

static void check_ethernet_mtu(const struct port *port)
{
	long long mtu = sysfs_number(0, "/sys/class/net/%s/mtu", port->interface);

	if (mtu >= LARGEST_PACKET + ROCE_HEADERS) {
		finding(FINE, "mtu", "%s has MTU %lld", port->interface, mtu);
	} else if (mtu) {
		finding(WARNING, "mtu", "%s has MTU %lld, too small for RDMA packets of %d bytes",
			port->interface, mtu, LARGEST_PACKET);
		remedy("ip link set dev %s mtu 9000  # on the switches and the other hosts first",
		       quoted(port->interface).text);
	}
}

static void check_infiniband_mtu(const struct port *port)
{
	struct ibv_port_attr attributes;

	if (!port->context ||
	    ibv_query_port(port->context, strtoul(port->number, NULL, 10), &attributes))
		return;
	finding(attributes.active_mtu < attributes.max_mtu ? WARNING : FINE, "mtu",
		"%s/%s has MTU %d, and can do %d", port->device, port->number,
		128 << attributes.active_mtu, 128 << attributes.max_mtu);
	if (attributes.active_mtu < attributes.max_mtu)
		remedy("ibportstate -C %s -P %s -D 0 %s query  # then raise the MTU of the "
		       "switch's port",
		       quoted(port->device).text, port->number, port->number);
}

/* Unless told otherwise, connections take version 2 where the port has it. */
static void check_roce_version(const struct port *port)
{
	bool has_second = false;
	char type[32];

	for (unsigned i = 0; i < GIDS_LOOKED_AT; i++)
		has_second |=
			sysfs_text(type, sizeof(type), "%s/gid_attrs/types/%u", port->path, i) &&
			strstr(type, "v2");
	if (!has_second) {
		finding(WARNING, "roce", "%s/%s has no RoCE v2 address, and v1 crosses no router",
			port->device, port->number);
		remedy("ip address add ADDRESS/PREFIX dev %s  # if it has one, the NIC lacks v2",
		       quoted(port->interface).text);
	} else if (sysfs_text(type, sizeof(type), ROCE_SETTINGS "/%s/ports/%s/default_roce_mode",
			      port->device, port->number) &&
		   !strstr(type, "v2")) {
		finding(WARNING, "roce", "%s/%s is set to RoCE v1, which crosses no router",
			port->device, port->number);
		remedy("echo 'RoCE v2' > " ROCE_SETTINGS "/%s/ports/%s/default_roce_mode",
		       quoted(port->device).text, port->number);
	} else {
		finding(FINE, "roce", "%s/%s uses RoCE v2", port->device, port->number);
	}
}

static bool is_running(const char *program)
{
	glob_t processes = paths_like("/proc/[0-9]*/comm");
	bool found = false;
	char name[32];

	for (size_t i = 0; i < processes.gl_pathc && !found; i++)
		found = sysfs_text(name, sizeof(name), "%s", processes.gl_pathv[i]) &&
			!strcmp(name, program);
	globfree(&processes);
	return found;
}

/* An iWARP NIC has a TCP stack of its own. iwpmd gives it ports that the kernel's does not use. */
static void check_port_mapper(const struct port *port)
{
	char description[80];

	if (sysfs_text(description, sizeof(description), "%s/../../node_desc", port->path) &&
	    strstr(description, "Software iWARP"))
		return;
	if (is_running("iwpmd")) {
		finding(FINE, "iwarp", "iwpmd maps the ports of %s", port->device);
		return;
	}
	finding(WARNING, "iwarp", "no iwpmd is in sight, so on %s RDMA and TCP collide on the port",
		port->device);
	remedy("systemctl start iwpmd  # on both ends; a container cannot see the host's");
}

static void check_port(struct port *port)
{
	bool is_iwarp = sysfs_number(0, "%s/../../node_type", port->path) == IBV_NODE_RNIC;
	char layer[32];
	bool is_ethernet = sysfs_text(layer, sizeof(layer), "%s/link_layer", port->path) &&
			   !strcmp(layer, "Ethernet");

	nic_interface_of_port(port->interface, port->path);
	if (!check_state(port, is_iwarp ? "iWARP" : layer))
		return;
	if (is_ethernet)
		check_ethernet_mtu(port);
	else
		check_infiniband_mtu(port);
	if (is_iwarp)
		check_port_mapper(port);
	else if (is_ethernet)
		check_roce_version(port);
}

static void check_device(const char *path, enum verdict if_broken)
{
	struct ibv_context *context = open_device(path, if_broken);
	glob_t ports = paths_like("%s/ports/[0-9]*", path);

	for (size_t i = 0; i < ports.gl_pathc; i++)
		check_port(&(struct port){ ports.gl_pathv[i], basename(path),
					   basename(ports.gl_pathv[i]), context });
	globfree(&ports);
	if (context)
		ibv_close_device(context);
}

void check_rdma(const struct options *options)
{
	enum verdict if_broken = options->transport == TRANSPORT_RDMA ? FAILURE : WARNING;
	glob_t devices;

	if (options->transport == TRANSPORT_TCP) {
		finding(FINE, "rdma", "not needed with transport=tcp");
		return;
	}
	devices = paths_like(RDMA_DEVICES);
	if (!devices.gl_pathc) {
		finding(if_broken, "rdma", "there is no RDMA device, so only TCP will work");
		remedy("modprobe mlx5_ib  # or your NIC's driver; without one, use transport=tcp");
	} else if (access(MANAGER, R_OK | W_OK)) {
		explain_node(if_broken, MANAGER, errno);
	}
	for (size_t i = 0; i < devices.gl_pathc; i++)
		check_device(devices.gl_pathv[i], if_broken);
	globfree(&devices);
}
