/*
 * A long wire: a tun device that hands each IPv4 packet back after a delay, with its addresses
 * swapped. So the device's peer address is this host again, a round trip of twice the delay away,
 * and TCP's own windows have to cover that distance.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define PACKETS 1024
#define SECOND 1000000000LL

struct packet {
	int64_t due;
	ssize_t size;
	struct __attribute__((packed)) {
		struct virtio_net_hdr offload;
		struct iphdr header;
		char rest[IP_MAXPACKET];
	} frame;
};

/* Free packets are a stack, so that no more memory passes through the cache than is in flight. */
static struct packet packets[PACKETS], *unused[PACKETS], *flying[PACKETS];
static unsigned unused_count, oldest;

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static int open_device(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR };
	int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (device < 0 || ioctl(device, TUNSETIFF, &request) ||
	    ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4))
		err(1, "cannot make the tun device %s", name);
	return device;
}

static int take(int device, int64_t delay)
{
	struct packet *packet = unused[unused_count - 1];
	uint32_t source;

	packet->size = read(device, &packet->frame, sizeof(packet->frame));
	if (packet->size < 0 && errno != EAGAIN)
		err(1, "read");
	if (packet->size < 0 || packet->frame.header.version != IPVERSION)
		return 0;
	/* Checksums are sums, so this leaves them right. */
	source = packet->frame.header.saddr;
	packet->frame.header.saddr = packet->frame.header.daddr;
	packet->frame.header.daddr = source;
	packet->due = now() + delay;
	flying[(oldest + PACKETS - unused_count--) % PACKETS] = packet;
	return 1;
}

/* Returns the time until the next is due. */
static int64_t hand_back(int device)
{
	for (; unused_count < PACKETS; oldest = (oldest + 1) % PACKETS) {
		struct packet *packet = flying[oldest];
		int64_t left = packet->due - now();

		if (left > 0)
			return left;
		if (write(device, &packet->frame, packet->size) < 0)
			err(1, "write");
		unused[unused_count++] = packet;
	}
	return SECOND;
}

int main(int argc, char **argv)
{
	int64_t delay;
	int device;

	if (argc != 3)
		errx(2, "usage: delay DEVICE MICROSECONDS");
	device = open_device(argv[1]);
	delay = strtol(argv[2], NULL, 10) * 1000;
	prctl(PR_SET_TIMERSLACK, 1);
	for (; unused_count < PACKETS; unused_count++)
		unused[unused_count] = &packets[unused_count];
	for (;;) {
		int64_t left = hand_back(device);

		if (!unused_count || !take(device, delay))
			ppoll(&(struct pollfd){ device, unused_count ? POLLIN : 0 }, 1,
			      &(struct timespec){ left / SECOND, left % SECOND }, NULL);
	}
}
