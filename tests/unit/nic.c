/* What is known of NICs: in made-up sysfs trees, and for this machine's loopback. */
#include "proto/base/nic.h"

#include <limits.h>
#include <unistd.h>

#include "tests/support/scratch.h"
#include "tests/unit/unit.h"

/* Each test has a tree of its own. */
static char tree[PATH_MAX];

static void new_tree(void)
{
	static unsigned count;
	char folder[PATH_MAX / 2];

	scratch_enter();
	snprintf(tree, sizeof(tree), "%s/%u", getcwd(folder, sizeof(folder)), count++);
}

/* Makes the folders above a path of the tree. */
PRINTF_LIKE(1) static const char *at(const char *format, ...)
{
	static char path[2 * PATH_MAX];
	int length = sprintf(path, "%s/", tree);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path + length, PATH_MAX, format, arguments);
	va_end(arguments);
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
	return path;
}

static void put(const char *path, const char *text)
{
	scratch_write(path, text, strlen(text), 0600);
}

static void point(const char *path, const char *folder, const char *name)
{
	char target[2 * PATH_MAX];

	snprintf(target, sizeof(target), "%s/%s/%s", tree, folder, name);
	assert_int_equal(symlink(target, path), 0);
}

static void interface(const char *name, const char *state, const char *speed)
{
	put(at("class/net/%s/operstate", name), state);
	put(at("class/net/%s/speed", name), speed);
}

static void hardware(const char *class, const char *name, const char *node)
{
	put(at("devices/pci/%s/numa_node", name), node);
	point(at("class/%s/%s/device", class, name), "devices/pci", name);
}

static void port(const char *name, const char *state, const char *speed, const char *node)
{
	interface(name, state, speed);
	hardware("net", name, node);
}

static void stack(const char *upper, const char *lower)
{
	point(at("class/net/%s/lower_%s", upper, lower), "class/net", lower);
}

static void bond(const char *first_node, const char *second_node)
{
	new_tree();
	port("eth0", "up\n", "100000\n", first_node);
	port("eth1", "up\n", "200000\n", second_node);
	interface("bond0", "up\n", "1\n");
	stack("bond0", "eth0");
	stack("bond0", "eth1");
}

static void rdma_port(const char *device, const char *layer, const char *state, const char *rate)
{
	put(at("class/infiniband/%s/ports/1/link_layer", device), layer);
	put(at("class/infiniband/%s/ports/1/state", device), state);
	put(at("class/infiniband/%s/ports/1/rate", device), rate);
}

static const char *shown(struct nic nic)
{
	static char text[64];

	sprintf(text, "node %d, %u, %s%s", nic.numa_node, nic.speed, nic.up ? "up" : "down",
		nic.virtual ? ", virtual" : "");
	return text;
}

#define assert_interface(name, text) assert_string_equal(shown(nic_of_interface(tree, name)), text)
#define assert_rdma(name, text) assert_string_equal(shown(nic_of_rdma_port(tree, name, 1)), text)

TEST(plain_interfaces)
{
	new_tree();
	port("eth0", "up\n", "400000\n", "3\n");
	port("eth1", "down\n", "-1\n", "-1\n");
	port("eth2", "up\n", "4294967295\n", "0\n");
	interface("veth0", "up\n", "10000\n");
	interface("lo", "unknown\n", "");
	assert_interface("eth0", "node 3, 400000, up");
	assert_interface("eth1", "node -1, 0, down");
	assert_interface("eth2", "node 0, 0, up");
	assert_interface("veth0", "node -1, 0, up, virtual");
	assert_interface("lo", "node -1, 0, up, virtual");
	assert_interface("missing", "node -1, 0, down, virtual");
}

TEST(virtio_has_the_node_of_its_pci_function)
{
	new_tree();
	interface("eth0", "up\n", "-1\n");
	put(at("devices/pci/function/numa_node"), "2\n");
	put(at("devices/pci/function/virtio0/vendor"), "0x1af4\n");
	point(at("class/net/eth0/device"), "devices/pci/function", "virtio0");
	assert_interface("eth0", "node 2, 0, up");
}

TEST(a_bond_is_the_ports_that_carry_traffic)
{
	bond("1\n", "1\n");
	assert_interface("bond0", "node 1, 300000, up");
	bond("0\n", "1\n");
	assert_interface("bond0", "node -1, 300000, up");
	put(at("class/net/eth0/bonding_slave/state"), "backup\n");
	assert_interface("bond0", "node 1, 200000, up");
	bond("0\n", "1\n");
	put(at("class/net/eth1/operstate"), "down\n");
	assert_interface("bond0", "node 0, 100000, up");
}

TEST(a_bridge_on_a_vlan_on_a_bond)
{
	bond("1\n", "1\n");
	interface("bond0.7", "up\n", "1\n");
	interface("tap0", "unknown\n", "10000\n");
	interface("br0", "up\n", "10000\n");
	stack("bond0.7", "bond0");
	stack("br0", "bond0.7");
	stack("br0", "tap0");
	assert_interface("br0", "node 1, 300000, up");
	put(at("class/net/bond0.7/operstate"), "down\n");
	assert_interface("br0", "node -1, 0, up, virtual");
}

TEST(infiniband)
{
	new_tree();
	hardware("infiniband", "mlx5_0", "2\n");
	rdma_port("mlx5_0", "InfiniBand\n", "4: ACTIVE\n", "400 Gb/sec (4X NDR)\n");
	assert_rdma("mlx5_0", "node 2, 400000, up");
	rdma_port("mlx5_0", "InfiniBand\n", "2: INIT\n", "400 Gb/sec (4X NDR)\n");
	assert_rdma("mlx5_0", "node 2, 400000, down");
	assert_rdma("missing", "node -1, 0, down, virtual");
}

TEST(roce_on_a_bond_has_the_speed_of_the_bond)
{
	bond("1\n", "1\n");
	hardware("infiniband", "mlx5_bond_0", "1\n");
	rdma_port("mlx5_bond_0", "Ethernet\n", "4: ACTIVE\n", "100 Gb/sec (4X EDR)\n");
	assert_rdma("mlx5_bond_0", "node 1, 100000, up");
	put(at("class/infiniband/mlx5_bond_0/ports/1/gid_attrs/ndevs/0"), "bond0\n");
	assert_rdma("mlx5_bond_0", "node 1, 300000, up");
}

TEST(soft_roce_is_where_its_interface_is)
{
	new_tree();
	port("eth0", "up\n", "1000\n", "3\n");
	rdma_port("rxe0", "Ethernet\n", "4: ACTIVE\n", "2.5 Gb/sec (1X SDR)\n");
	put(at("class/infiniband/rxe0/parent"), "eth0\n");
	assert_rdma("rxe0", "node 3, 1000, up, virtual");
}

static union address parsed(const char *text)
{
	struct failure failure;
	union address address;

	assert_int_equal(address_resolve(text, 1, &address, 1, &failure), 1);
	return address;
}

TEST(addresses_and_routes_lead_to_interfaces)
{
	union address own = parsed("127.0.0.1"), peer = parsed("127.0.0.2");
	union address foreign = parsed("203.0.113.77"), any = parsed("0.0.0.0");
	struct nic found[2];

	assert_int_equal(nics_of_addresses(&foreign, 1, found, 2), 0);
	assert_int_equal(nics_of_addresses(&any, 1, found, 1), 1);
	assert_int_equal(nics_of_addresses((union address[]){ own, foreign, own }, 3, found, 2), 1);
	assert_string_equal(shown(found[0]), "node -1, 0, up, virtual");
	for (int round = 0; round < 2; round++)
		assert_string_equal(shown(nic_of_tcp_connection(&own, &peer)),
				    "node -1, 0, up, virtual");
}
