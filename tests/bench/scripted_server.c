/*
 * Linked with penstock and wireless.c: a server with one export, "drive", that answers at once.
 * Its reads leave the client's buffers as they are, so the drive holds 1 TiB of zeros.
 */
#include <err.h>
#include <errno.h>
#include <sys/stat.h>

#include "tests/bench/wireless.h"

#define DRIVE_NAME "drive"

static const struct wire_attributes root = {
	.identity = { { 1 } },
	.inode = 1,
	.mode = S_IFDIR | 0555,
	.links = 2,
};

static const struct wire_attributes drive = {
	.identity = { { 2 } },
	.inode = 2,
	.size = 1024 * GIB,
	.mode = S_IFREG | 0400,
	.links = 1,
	.flags = WIRE_DRIVE,
};

void far_end_listen(struct listener *listener, const union address *address)
{
	errx(1, "a client does not listen");
}

void far_end_accepted(struct wireless *wireless)
{
	errx(1, "a client does not accept");
}

static size_t challenge(struct wireless *wireless, const void *hello, size_t size, void *answer)
{
	auth_record(&wireless->transcript, hello, size);
	size = wire_encode_challenge(answer, &(struct wire_challenge){
						     .oldest_version = WIRE_VERSION_OLDEST,
						     .newest_version = WIRE_VERSION_NEWEST,
						     .version = WIRE_VERSION_NEWEST,
						     .window = wireless->link.window,
					     });
	auth_record(&wireless->transcript, answer, size);
	return size;
}

static size_t admit(struct wireless *wireless, void *answer)
{
	struct wire_proof verdict = {};

	auth_prove(&wireless->transcript, &far_end_key, AUTH_SERVER, &verdict);
	return wire_encode_proof(answer, &verdict);
}

static void describe(const struct wire_request *request, struct wire_reply *reply)
{
	if (request->path_length && (request->path_length != strlen(DRIVE_NAME) ||
				     memcmp(request->path, DRIVE_NAME, strlen(DRIVE_NAME)) != 0)) {
		reply->error = -ENOENT;
		return;
	}
	reply->body = WIRE_BODY_ATTRIBUTES;
	reply->attributes = request->path_length ? drive : root;
}

static size_t serve(const void *message, size_t size, void *answer)
{
	struct wire_request request;
	struct wire_reply reply = {};

	if (wire_decode_request(message, size, &request))
		errx(1, "the client broke the protocol");
	reply.tag = request.tag;
	if (request.operation == WIRE_READ)
		reply.length = MIN(request.length, drive.size - MIN(request.offset, drive.size));
	else if (request.operation == WIRE_LOOKUP || request.operation == WIRE_OPEN)
		describe(&request, &reply);
	else if (request.operation == WIRE_STATFS)
		reply.body = WIRE_BODY_SPACE;
	else if (request.operation != WIRE_PING)
		reply.error = -EINVAL;
	return wire_encode_reply(answer, &reply);
}

void far_end_hear(struct wireless *wireless, const void *message, size_t size)
{
	uint8_t answer[MAX(WIRE_REPLY_MAX, WIRE_HANDSHAKE_MAX)];

	if (wireless->messages_heard == 0)
		size = challenge(wireless, message, size, answer);
	else if (wireless->messages_heard == 1)
		size = admit(wireless, answer);
	else
		size = serve(message, size, answer);
	far_end_say(wireless, answer, size);
}
