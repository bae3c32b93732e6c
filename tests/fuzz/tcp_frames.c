/*
 * The real TCP transport, on a local socket, fed frames of any size in pieces of any size. It must
 * deliver exactly what a plain reading of the bytes gives.
 */
#include <endian.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/sockios.h>

#include "proto/link/link.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/chance.h"
#include "tests/support/scratch.h"

#define PAYLOAD_MAX (200 * KIB)

struct header {
	uint32_t size, payload_size;
};

static const union address address = { .any = { AF_UNIX, "socket" } };
static uint8_t noise[512 * KIB], stream[sizeof(noise)];
static struct loop loop;
static struct link *receiver;
static size_t delivered;
static void *payload;
static bool has_failed;

static struct header next_header(void)
{
	struct header header;

	memcpy(&header, stream + delivered, sizeof(header));
	return (struct header){ le32toh(header.size), le32toh(header.payload_size) };
}

static void *payload_place(struct link *link, const void *message, size_t size, size_t payload_size)
{
	assert(!payload && !has_failed && payload_size == next_header().payload_size);
	return payload = payload_size <= PAYLOAD_MAX ? malloc(payload_size) : NULL;
}

static void received(struct link *link, const void *message, size_t size)
{
	struct header header = next_header();

	delivered += sizeof(header);
	assert(!has_failed && size == header.size && !memcmp(message, stream + delivered, size));
	delivered += size;
	assert(!header.payload_size || !memcmp(payload, stream + delivered, header.payload_size));
	delivered += header.payload_size;
	free(payload);
	payload = NULL;
}

static void failed(struct link *link, int error, const char *cause)
{
	struct header header = next_header();

	assert(!header.size || header.size > LINK_MESSAGE_MAX || header.payload_size > PAYLOAD_MAX);
	has_failed = true;
}

static void arrived(struct listener *listener, struct link *link)
{
	static const struct link_events events = { .payload_place = payload_place,
						   .received = received,
						   .failed = failed };
	struct failure failure;
	int error = link_accept(link, &(struct link_owner){ &loop, NULL, &events }, &failure);

	assert(!error);
	receiver = link;
}

static int connect_to_receiver(void)
{
	static struct listener listener = { &loop, arrived };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), error = 0;

	if (!loop.epoll_fd) {
		scratch_enter();
		chance_fill(noise, sizeof(noise));
		error = loop_init(&loop, 0) ?: listener_open(&listener, LINK_TCP, &address);
	}
	error = error ?: connect(fd, &address.any, address_size(&address));
	assert(!error);
	for (receiver = NULL; !receiver;)
		loop_turn(&loop, NEVER);
	return fd;
}

static size_t take_stream(struct input *input)
{
	size_t size = 0;

	for (unsigned count = take_below(input, 32);
	     count && size + sizeof(struct header) <= sizeof(stream); count--) {
		uint32_t message_size = take_number(input), payload_size = take_number(input);
		struct header header = { htole32(message_size), htole32(payload_size) };
		size_t rest = MIN((size_t)message_size + payload_size,
				  sizeof(stream) - size - sizeof(header));

		memcpy(stream + size, &header, sizeof(header));
		size += sizeof(header);
		memcpy(stream + size, noise + size, rest);
		size += rest;
	}
	return size;
}

FUZZ(input)
{
	size_t size = take_stream(input);
	int fd = connect_to_receiver();

	delivered = has_failed = 0;
	for (size_t sent = 0; sent < size && !has_failed;) {
		size_t piece = take_number(input) ?: size;
		ssize_t result = write(fd, stream + sent, MIN(piece, size - sent));
		int unread;

		assert(result > 0);
		sent += result;
		while (!has_failed && !ioctl(fd, SIOCOUTQ, &unread) && unread)
			loop_turn(&loop, 0);
	}
	assert(has_failed || size - delivered < sizeof(struct header) + next_header().size +
							next_header().payload_size);
	link_close(receiver);
	loop_turn(&loop, 0);
	close(fd);
	free(payload);
	payload = NULL;
}
