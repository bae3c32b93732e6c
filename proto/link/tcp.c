/* Links over TCP. A frame is the sizes of a message and of its payload, then the two of them. */
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "proto/link/transport.h"

#define HEADER_SIZE (2 * sizeof(uint32_t))
#define FRAMES_PER_SEND 64
#define BACKLOG 4096

/*
 * Small payloads are read along with their neighbours and copied out, which saves a system call for
 * each. After a larger one we read just past the next message, so that its payload lands in place.
 */
#define STAGING_SIZE (128 * KIB)
#define SMALL_PAYLOAD (16 * KIB)
#define SHORT_LOOK 256

/* We are woken for this much of a payload, not for each segment; a timer fetches a trickle. */
#define LOW_WATER_MAX (512 * KIB)
#define TRICKLE_PERIOD (50 * MILLISECOND)

#define SHORT_PATH_MICROSECONDS 3000

struct tcp_link {
	struct link link;
	struct watch watch;
	bool open, connecting;
	size_t sent; /* of the first outgoing frame */

	/* While a payload is arriving, its frame's header and message start the staged bytes. */
	uint8_t *payload_at;
	size_t payload_left;
	bool expect_large;
	int low_water;
	struct timer trickle;
	size_t staged;
	uint8_t staging[];
};

static struct tcp_link *to_tcp(struct link *link)
{
	return container_of(link, struct tcp_link, link);
}

static void set_option(int fd, int level, int option, int value)
{
	setsockopt(fd, level, option, &value, sizeof(value));
}

static void fail_with_errno(struct link *link)
{
	if (errno != EAGAIN && errno != EINTR)
		link_fail(link, -errno, "%m");
}

static size_t whole_size(const struct link_frame *frame)
{
	return HEADER_SIZE + link_frame_size(frame) + frame->payload.size;
}

static size_t gather(struct tcp_link *tcp, struct iovec *vector)
{
	size_t count = 0, skip = tcp->sent;

	list_for_each(frame, &tcp->link.outgoing, struct link_frame, entry) {
		struct iovec parts[] = {
			{ (char *)frame + offsetof(struct link_frame, little_size),
			  HEADER_SIZE + link_frame_size(frame) },
			{ (void *)frame->payload.bytes, frame->payload.size },
		};

		for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
			if (parts[i].iov_len > skip)
				vector[count++] = (struct iovec){ (char *)parts[i].iov_base + skip,
								  parts[i].iov_len - skip };
			skip -= MIN(skip, parts[i].iov_len);
		}
		if (count + ARRAY_SIZE(parts) > 2UL * FRAMES_PER_SEND)
			break;
	}
	return count;
}

/* One call for each turn, so that a busy link cannot keep the loop from the others. */
static void send_some(struct tcp_link *tcp)
{
	struct iovec vector[2 * FRAMES_PER_SEND];
	struct msghdr message = { .msg_iov = vector, .msg_iovlen = gather(tcp, vector) };
	struct link *link = &tcp->link;
	struct link_frame *frame;
	ssize_t sent = sendmsg(tcp->watch.fd, &message, MSG_NOSIGNAL);

	if (sent < 0) {
		fail_with_errno(link);
	} else {
		link->sent_at = link->owner.loop->now;
		tcp->sent += sent;
	}
	while (!link->broken && (frame = list_first(&link->outgoing, struct link_frame, entry)) &&
	       tcp->sent >= whole_size(frame)) {
		bool had_payload = frame->payload.size;

		tcp->sent -= whole_size(frame);
		link_drop_frame(link, frame);
		if (had_payload)
			link->owner.events->payload_sent(link);
	}
	if (!link->broken)
		loop_watch(link->owner.loop, &tcp->watch,
			   EPOLLIN | (link->outgoing_count ? EPOLLOUT : 0));
}

static void flush(struct link *link)
{
	if (!(to_tcp(link)->watch.events & EPOLLOUT))
		send_some(to_tcp(link));
}

static uint32_t header_field(const uint8_t *frame, size_t index)
{
	uint32_t little;

	memcpy(&little, frame + index * sizeof(little), sizeof(little));
	return le32toh(little);
}

/* Delivers the frame at @frame if it is whole, and returns how many staged bytes that used up. */
static size_t take_frame(struct tcp_link *tcp, const uint8_t *frame, size_t available)
{
	size_t size = header_field(frame, 0), payload_size = header_field(frame, 1), present = 0;
	const uint8_t *message = frame + HEADER_SIZE;
	struct link *link = &tcp->link;

	if (!size || size > LINK_MESSAGE_MAX) {
		link_fail(link, -EPROTO, "it does not speak Penstock's protocol");
		return 0;
	}
	if (available < HEADER_SIZE + size)
		return 0;
	if (payload_size) {
		uint8_t *place =
			link->owner.events->payload_place(link, message, size, payload_size);

		if (!place) {
			link_fail(link, -EPROTO, "it sent data that nobody asked for");
			return 0;
		}
		present = MIN(payload_size, available - HEADER_SIZE - size);
		memcpy(place, message + size, present);
		tcp->payload_at = place + present;
		tcp->payload_left = payload_size - present;
		tcp->expect_large = payload_size > SMALL_PAYLOAD;
		if (tcp->payload_left) {
			tcp->staged -= present;
			return 0;
		}
	}
	link->owner.events->received(link, message, size);
	return HEADER_SIZE + size + present;
}

static void take_frames(struct tcp_link *tcp, size_t start)
{
	size_t used = 1;

	for (; used && !tcp->link.broken && tcp->staged - start >= HEADER_SIZE; start += used)
		used = take_frame(tcp, tcp->staging + start, tcp->staged - start);
	tcp->staged -= start;
	memmove(tcp->staging, tcp->staging + start, tcp->staged);
}

/* True if the payload of a message that has just arrived is probably waiting too. */
static bool receive_some(struct tcp_link *tcp)
{
	struct link *link = &tcp->link;
	size_t awaited = tcp->payload_left, start = 0;
	struct iovec vector[] = {
		{ tcp->payload_at, awaited },
		{ tcp->staging + tcp->staged,
		  tcp->expect_large ? SHORT_LOOK : STAGING_SIZE - tcp->staged },
	};
	struct msghdr message = { .msg_iov = vector, .msg_iovlen = ARRAY_SIZE(vector) };
	ssize_t received = recvmsg(tcp->watch.fd, &message, 0);
	size_t placed;

	if (received <= 0) {
		if (received)
			fail_with_errno(link);
		else
			link_fail(link, -ESHUTDOWN, "it closed the connection");
		return false;
	}
	link->received_at = link->owner.loop->now;
	placed = MIN((size_t)received, awaited);
	tcp->staged += received - placed;
	if (awaited) {
		tcp->payload_at += placed;
		tcp->payload_left -= placed;
		if (tcp->payload_left)
			return false;
		start = HEADER_SIZE + header_field(tcp->staging, 0);
		link->owner.events->received(link, tcp->staging + HEADER_SIZE, start - HEADER_SIZE);
	}
	take_frames(tcp, start);
	return !awaited && tcp->payload_left && !link->broken;
}

static void receive(struct tcp_link *tcp)
{
	struct loop *loop = tcp->link.owner.loop;
	int low_water;

	if (receive_some(tcp))
		receive_some(tcp);
	if (tcp->link.broken)
		return;
	low_water =
		tcp->payload_left > SMALL_PAYLOAD ? (int)MIN(tcp->payload_left, LOW_WATER_MAX) : 1;
	if (low_water != tcp->low_water)
		set_option(tcp->watch.fd, SOL_SOCKET, SO_RCVLOWAT, low_water);
	tcp->low_water = low_water;
	if (low_water > 1 && !list_linked(&tcp->trickle.task.entry))
		loop_set_timer(loop, &tcp->trickle, loop->now + TRICKLE_PERIOD);
}

static void fetch_trickle(struct task *task)
{
	struct tcp_link *tcp = container_of(task, struct tcp_link, trickle.task);

	if (!tcp->link.broken)
		receive(tcp);
}

static void finish_connecting(struct tcp_link *tcp)
{
	struct link *link = &tcp->link;
	int error = 0;

	getsockopt(tcp->watch.fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	getsockname(tcp->watch.fd, &link->local.any, &(socklen_t){ sizeof(link->local) });
	/* Dialling a free port of this host can connect a socket to itself. */
	if (!error && address_equal(&link->local, &link->remote))
		error = ECONNREFUSED;
	if (error) {
		link_fail(link, -error, "%s", strerror(error));
		return;
	}
	tcp->connecting = false;
	link_set_nic(link, nic_of_tcp_connection(&link->local, &link->remote));
	loop_watch(link->owner.loop, &tcp->watch, EPOLLIN);
	link->owner.events->connected(link);
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct tcp_link *tcp = container_of(watch, struct tcp_link, watch);

	if (tcp->link.broken)
		return;
	if (tcp->connecting) {
		finish_connecting(tcp);
		return;
	}
	if (events & ~EPOLLOUT)
		receive(tcp);
	if ((events & EPOLLOUT) && !tcp->link.broken)
		send_some(tcp);
}

static void set_traffic_class(struct link *link, unsigned traffic_class)
{
	if (link->remote.any.sa_family == AF_INET6)
		set_option(to_tcp(link)->watch.fd, IPPROTO_IPV6, IPV6_TCLASS, (int)traffic_class);
	else
		set_option(to_tcp(link)->watch.fd, IPPROTO_IP, IP_TOS, (int)traffic_class);
}

static void take_socket(struct tcp_link *tcp, int fd)
{
	tcp->watch = (struct watch){ .fd = fd, .ready = socket_ready };
	tcp->open = true;
	tcp->low_water = 1;
	task_init(&tcp->trickle.task, fetch_trickle);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

static int open_socket(const union address *address)
{
	return socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int dial(struct link *link, const struct link_target *target, struct failure *failure)
{
	struct tcp_link *tcp = to_tcp(link);
	int fd = open_socket(&target->remote);

	if (fd < 0)
		return fail(failure, -errno, "%m");
	take_socket(tcp, fd);
	tcp->connecting = true;
	link_set_traffic_class(link, target->traffic_class);
	if (target->local.any.sa_family &&
	    bind(fd, &target->local.any, address_size(&target->local)))
		return fail(failure, -errno, "cannot use the local address %s: %m",
			    address_show_host(&target->local).text);
	if ((connect(fd, &target->remote.any, address_size(&target->remote)) &&
	     errno != EINPROGRESS) ||
	    loop_watch(link->owner.loop, &tcp->watch, EPOLLOUT))
		return fail(failure, -errno, "%m");
	return 0;
}

/* On a short path, BBR's pacing timers cost more than the data does. Anybody may pick Reno. */
static void avoid_pacing(int fd)
{
	struct tcp_info path = {};
	char algorithm[16] = "";

	getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, algorithm,
		   &(socklen_t){ sizeof(algorithm) - 1 });
	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &path, &(socklen_t){ sizeof(path) });
	if (!strcmp(algorithm, "bbr") && path.tcpi_rtt < SHORT_PATH_MICROSECONDS)
		setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

static int accept_link(struct link *link, struct failure *failure)
{
	avoid_pacing(to_tcp(link)->watch.fd);
	if (loop_watch(link->owner.loop, &to_tcp(link)->watch, EPOLLIN))
		return fail(failure, -errno, "%m");
	return 0;
}

static void close_link(struct link *link)
{
	struct tcp_link *tcp = to_tcp(link);

	loop_watch(link->owner.loop, &tcp->watch, 0);
	if (!tcp->open)
		return;
	task_cancel(&tcp->trickle.task);
	close(tcp->watch.fd);
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct listener *listener = container_of(watch, struct listener, watch);
	union address remote = {};
	struct link *link;
	int fd = accept4(watch->fd, &remote.any, &(socklen_t){ sizeof(remote) },
			 SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0) {
		if (errno == EMFILE || errno == ENFILE)
			listener_pause(listener);
		return;
	}
	link = link_create(LINK_TCP);
	if (!link) {
		close(fd);
		return;
	}
	take_socket(to_tcp(link), fd);
	link->remote = remote;
	getsockname(fd, &link->local.any, &(socklen_t){ sizeof(link->local) });
	link_set_nic(link, nic_of_tcp_connection(&link->local, &link->remote));
	listener->arrived(listener, link);
}

static int listen_on(struct listener *listener, const union address *address)
{
	int fd = open_socket(address);

	if (fd < 0)
		return -errno;
	listener->watch = (struct watch){ .fd = fd, .ready = listener_ready };
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (address->any.sa_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	return bind(fd, &address->any, address_size(address)) || listen(fd, BACKLOG) ? -errno : 0;
}

static void unlisten(struct listener *listener)
{
	if (listener->watch.fd >= 0)
		close(listener->watch.fd);
}

const struct link_transport tcp_transport = {
	.dial = dial,
	.accept = accept_link,
	.flush = flush,
	.close = close_link,
	.set_traffic_class = set_traffic_class,
	.object_size = sizeof(struct tcp_link),
	.buffer_size = STAGING_SIZE,
	/* The socket's own buffer covers the round trip. */
	.payload_budget = MIB,
	.listen = listen_on,
	.unlisten = unlisten,
};
