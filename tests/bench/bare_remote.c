/*
 * The limit for a mount over TCP: a server and a file system that do only what cannot be avoided.
 * Each open sees the server once, with its lookup if there is one, and brings a small file along.
 * A file's name has run out by its next open, as it has by the next epoch. Bytes are checksummed.
 *
 * It knows that a large file will be read whole, and has it sent from the open on. With "stream" it
 * answers READs from that. With "store" it fills the page cache on two
 * threads before any open returns. It lists no folder, checks nothing, and ends when unmounted.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "proto/base/arena.h"
#include "proto/base/hash.h"

#define NODES (1U << 18)
#define RING (4 * MIB)

/* A question, and with the rest filled in its answer. Each block of the range gets one. */
struct message {
	uint64_t unique, node, offset, length;
	uint32_t opcode, checksum;
	uint32_t mode; /* 0 if there is no such file */
	uint64_t size;
	char path[72];
};

static struct node {
	struct message known;
	bool cached, just_seen;
	char *bytes; /* from its lookup to its open */
} * nodes;

static struct sockaddr_in address = { AF_INET };
static int device;
static bool stores;

static struct {
	int socket;
	uint64_t node, received;
	char *ring;
} stream = { -1 };

static char *allocate(size_t size)
{
	struct arena arena;

	if (arena_create(&arena, size, NUMA_NODE_ANY))
		errx(1, "out of memory");
	return arena.base;
}

static int tuned(int socket)
{
	if (socket < 0)
		err(1, "socket");
	setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
	return socket;
}

static bool answer(int socket, struct message message, char *buffer)
{
	int file = message.length ? open(message.path, O_RDONLY) : -1;
	struct stat status = {};
	uint64_t end;
	bool sent;

	if (file < 0 ? stat(message.path, &status) : fstat(file, &status))
		status.st_mode = 0;
	message.mode = status.st_mode;
	message.size = status.st_size;
	end = MIN(message.offset + message.length, message.size);
	if (!S_ISREG(message.mode) || (message.opcode != FUSE_READ && message.size > MIB))
		end = 0;
	do {
		message.length = MIN(end - message.offset, MIB);
		if (message.length &&
		    pread(file, buffer, message.length, (off_t)message.offset) < 0)
			err(1, "%s", message.path);
		message.checksum = crc32c(buffer, message.length);
		sent = writev(socket,
			      (struct iovec[]){ { &message, sizeof(message) },
						{ buffer, message.length } },
			      2) > 0;
		message.offset += message.length;
	} while (sent && message.offset < end);
	if (file >= 0)
		close(file);
	return sent;
}

static void *serve_connection(void *argument)
{
	int socket = *(int *)argument;
	char *buffer = allocate(HUGE_PAGE_SIZE);
	struct message question;

	free(argument);
	while (recv(socket, &question, sizeof(question), MSG_WAITALL) == sizeof(question) &&
	       answer(socket, question, buffer))
		;
	close(socket);
	return NULL;
}

static _Noreturn void serve(int listener)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGPIPE, SIG_IGN);
	for (;;) {
		int *socket = malloc(sizeof(*socket));
		pthread_t thread;

		if (!socket)
			errx(1, "out of memory");
		*socket = tuned(accept(listener, NULL, NULL));
		if (pthread_create(&thread, NULL, serve_connection, socket))
			errx(1, "cannot start a thread");
	}
}

static int dial(void)
{
	int connection = tuned(socket(AF_INET, SOCK_STREAM, 0));

	if (connect(connection, (struct sockaddr *)&address, sizeof(address)))
		err(1, "connect");
	return connection;
}

static void ask(int socket, uint64_t node, uint32_t opcode, uint64_t unique, uint64_t offset,
		uint64_t length)
{
	struct message question = { unique, node, offset, length, opcode };

	memcpy(question.path, nodes[node].known.path, sizeof(question.path));
	if (write(socket, &question, sizeof(question)) < 0)
		err(1, "write");
}

static void receive(int socket, void *buffer, size_t size)
{
	if (size && recv(socket, buffer, size, MSG_WAITALL) != (ssize_t)size)
		errx(1, "the server has gone");
}

static void receive_bytes(int socket, const struct message *message, char *buffer)
{
	receive(socket, buffer, message->length);
	if (crc32c(buffer, message->length) != message->checksum)
		errx(1, "wrong checksum");
}

static void reply_two(uint64_t unique, int error, struct iovec first, struct iovec second)
{
	struct fuse_out_header header = { sizeof(header) + first.iov_len + second.iov_len, error,
					  unique };

	if (writev(device, (struct iovec[]){ { &header, sizeof(header) }, first, second }, 3) < 0 &&
	    errno != ENOENT)
		err(1, "reply");
}

static void reply(uint64_t unique, int error, void *data, size_t size)
{
	reply_two(unique, error, (struct iovec){ data, size }, (struct iovec){});
}

static void store(uint64_t node, uint64_t offset, char *bytes, size_t size)
{
	struct fuse_notify_store_out out = { node, offset, size };

	reply_two(0, FUSE_NOTIFY_STORE, (struct iovec){ &out, sizeof(out) },
		  (struct iovec){ bytes, size });
}

static void *store_range(void *argument)
{
	const struct message *range = argument;
	char *buffer = stream.ring + (range->offset ? RING / 2 : 0);
	struct message block;
	int socket = dial();

	ask(socket, range->node, FUSE_READ, 0, range->offset, range->length);
	for (uint64_t left = range->length; left; left -= block.length) {
		receive(socket, &block, sizeof(block));
		receive_bytes(socket, &block, buffer);
		store(range->node, block.offset, buffer, block.length);
	}
	close(socket);
	return NULL;
}

static void store_whole(uint64_t node, uint64_t size)
{
	uint64_t half = round_down(size / 2, getpagesize());
	struct message first = { 0, node, 0, half }, second = { 0, node, half, size - half };
	pthread_t thread;

	if (pthread_create(&thread, NULL, store_range, &second))
		errx(1, "cannot start a thread");
	store_range(&first);
	pthread_join(thread, NULL);
}

static void start_stream(uint64_t node, uint64_t size)
{
	if (stream.socket >= 0)
		close(stream.socket);
	stream.socket = dial();
	stream.node = node;
	stream.received = 0;
	ask(stream.socket, node, FUSE_READ, 0, 0, size);
}

static void read_stream(const struct fuse_in_header *request, const struct fuse_read_in *in)
{
	uint64_t end = MIN(in->offset + in->size, nodes[request->nodeid].known.size);
	uint64_t at = in->offset % RING, first = MIN(end - in->offset, RING - at);
	struct message block;

	for (; stream.received < end; stream.received += block.length) {
		receive(stream.socket, &block, sizeof(block));
		receive_bytes(stream.socket, &block, stream.ring + block.offset % RING);
	}
	reply_two(request->unique, 0, (struct iovec){ stream.ring + at, first },
		  (struct iovec){ stream.ring, end - in->offset - first });
}

static void grant(uint64_t unique, uint64_t number)
{
	struct fuse_open_out out = { .open_flags = FOPEN_KEEP_CACHE };
	struct node *node = &nodes[number];

	if (node->bytes)
		store(number, 0, node->bytes, node->known.size);
	else if (node->known.size > MIB && !stores)
		start_stream(number, node->known.size);
	else if (node->known.size > MIB && !node->cached)
		store_whole(number, node->known.size);
	free(node->bytes);
	node->bytes = NULL;
	node->cached = true;
	node->just_seen = false;
	reply(unique, 0, &out, sizeof(out));
}

static struct fuse_attr attributes_of(uint64_t node)
{
	return (struct fuse_attr){ node, nodes[node].known.size, .mode = nodes[node].known.mode,
				   .nlink = 1 };
}

static void take_answer(int socket, const struct message *message)
{
	struct fuse_entry_out entry = { message->node, .entry_valid = S_ISDIR(message->mode),
					.attr_valid = 1 };
	struct node *node = &nodes[message->node];

	if (message->opcode == FUSE_READ) {
		receive_bytes(socket, message, stream.ring + RING);
		reply(message->unique, 0, stream.ring + RING, message->length);
		return;
	}
	node->known = *message;
	node->just_seen = true;
	if (message->length) {
		free(node->bytes);
		node->bytes = malloc(message->length);
		receive_bytes(socket, message, node->bytes);
	}
	entry.attr = attributes_of(message->node);
	if (!message->mode)
		reply(message->unique, -ENOENT, NULL, 0);
	else if (message->opcode == FUSE_OPEN)
		grant(message->unique, message->node);
	else
		reply(message->unique, 0, &entry, sizeof(entry));
}

static uint64_t node_named(uint64_t parent, const char *name)
{
	char path[sizeof(nodes->known.path)] = "";
	uint64_t node;

	if (snprintf(path, sizeof(path), "%s/%s", nodes[parent].known.path, name) >=
	    (int)sizeof(path))
		errx(1, "%s: the path is too long", name);
	for (node = hash64(0, path, strlen(path)) % NODES;
	     !node || (*nodes[node].known.path && strcmp(nodes[node].known.path, path) != 0);)
		node = (node + 1) % NODES;
	memcpy(nodes[node].known.path, path, sizeof(path));
	return node;
}

static void take_request(int socket, const struct fuse_in_header *request)
{
	struct fuse_init_out init = { FUSE_KERNEL_VERSION,
				      31,
				      MIB,
				      FUSE_ASYNC_READ | FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES,
				      .max_write = MIB,
				      .max_pages = MIB / getpagesize() };
	const struct fuse_read_in *in = (const void *)(request + 1);
	uint64_t node = request->nodeid, unique = request->unique;

	switch (request->opcode) {
	case FUSE_INIT:
		reply(unique, 0, &init, sizeof(init));
		break;
	case FUSE_LOOKUP:
		node = node_named(node, (const char *)(request + 1));
		ask(socket, node, FUSE_LOOKUP, unique, 0, nodes[node].cached ? 0 : MIB);
		break;
	case FUSE_OPEN:
		if (nodes[node].just_seen)
			grant(unique, node);
		else
			ask(socket, node, FUSE_OPEN, unique, 0, 0);
		break;
	case FUSE_GETATTR:
		reply(unique, 0, &(struct fuse_attr_out){ 1, .attr = attributes_of(node) },
		      sizeof(struct fuse_attr_out));
		break;
	case FUSE_READ:
		if (node == stream.node && in->offset + RING >= stream.received)
			read_stream(request, in);
		else
			ask(socket, node, FUSE_READ, unique, in->offset, in->size);
		break;
	case FUSE_STATFS:
		reply(unique, 0, &(struct fuse_statfs_out){}, sizeof(struct fuse_statfs_out));
		break;
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
	case FUSE_INTERRUPT:
		break;
	default:
		reply(unique, request->opcode == FUSE_RELEASE ? 0 : -ENOSYS, NULL, 0);
	}
}

static void run(int socket)
{
	struct pollfd waits[] = { { device, POLLIN }, { socket, POLLIN } };
	void *request = allocate(HUGE_PAGE_SIZE);
	struct message message;

	for (;;) {
		poll(waits, ARRAY_SIZE(waits), -1);
		if (waits[1].revents) {
			receive(socket, &message, sizeof(message));
			take_answer(socket, &message);
		}
		if (waits[0].revents && read(device, request, HUGE_PAGE_SIZE) > 0)
			take_request(socket, request);
		else if (waits[0].revents && errno == ENODEV)
			return;
	}
}

int main(int argc, char **argv)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	char options[128];

	if (argc != 6)
		errx(2, "usage: bare-remote stream|store TREE BOUND DIALLED DIR");
	stores = !strcmp(argv[1], "store");
	inet_pton(AF_INET, argv[3], &address.sin_addr);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN) ||
	    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }))
		err(1, "cannot listen on %s", argv[3]);
	if (!fork()) {
		if (chdir(argv[2]))
			err(1, "%s", argv[2]);
		serve(listener);
	}
	inet_pton(AF_INET, argv[4], &address.sin_addr);
	nodes = (struct node *)allocate(round_up(NODES * sizeof(*nodes), HUGE_PAGE_SIZE));
	nodes[FUSE_ROOT_ID].known = (struct message){ .mode = S_IFDIR | 0755, .path = "." };
	stream.ring = allocate(RING + HUGE_PAGE_SIZE); /* and room for one READ */
	device = open("/dev/fuse", O_RDWR | O_NONBLOCK);
	snprintf(options, sizeof(options),
		 "fd=%d,rootmode=40000,user_id=0,group_id=0,default_permissions", device);
	if (mount("bare", argv[5], "fuse", MS_RDONLY, options))
		err(1, "cannot mount on %s", argv[5]);
	run(dial());
	return 0;
}
