/*
 * Where a NIC sits and how fast it is, seen through bonds, VLANs and bridges to the ports below.
 * It is a guess from sysfs, fit for choosing cores and depths. Any thread may call.
 */
#pragma once

#include "proto/base/address.h"
#include "proto/base/arena.h"

#define SYSFS "/sys"
#define NIC_NAME_SIZE 64

struct nic {
	int numa_node;  /* NUMA_NODE_ANY if it is unknown, or the ports are on several */
	unsigned speed; /* Mb/s of the ports that carry traffic, together; 0 if it is unknown */
	bool up;
	bool virtual; /* no hardware, as with loopback, veth and Soft-RoCE, or no such NIC */
};

/* These three ask the driver, and wait while it is being reset. @sysfs is SYSFS but in tests. */
struct nic nic_of_interface(const char *sysfs, const char *name);
struct nic nic_of_rdma_port(const char *sysfs, const char *device, unsigned port);
/* Stores the NIC of each interface that has any of @locals, and returns how many it stored. */
unsigned nics_of_addresses(const union address *locals, unsigned count, struct nic *found,
			   unsigned capacity);

/*
 * For loops: these two ask the driver only until they have once seen the NIC up, and then remember.
 * A TCP connection's NIC is the one that its packets leave by, whichever has the local address.
 */
struct nic nic_of_tcp_connection(const union address *local, const union address *remote);
struct nic nic_of_rdma_connection(const char *device, unsigned port);

/* The network interface of a RoCE or iWARP port, given its folder in sysfs. False if it has none.
 */
bool nic_interface_of_port(char name[NIC_NAME_SIZE], const char *port_path);
