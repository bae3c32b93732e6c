/*
 * Linked with penstock and wireless.c: a server that answers after $PENSTOCK_BENCH_DELAY
 * microseconds. "drive" is one of 1 TiB, a name that starts with a size, such as "4096.1", is a
 * file of that size, and any other is a directory. Reads leave the client's buffers as they are.
 */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/bench/wireless.h"

#define DRIVE_NAME "drive"
#define HOLD_MILLISECONDS 30000

static const struct wire_attributes directory = {
	.identity = { { 1 } },
	.inode = 1,
	.mode = S_IFDIR | 0555,
	.links = 2,
	.permissions = 1,
};

/* An identity is a name, padded with zeros. */
static struct wire_attributes file_with(const struct wire_identity *identity)
{
	const char *name = (const char *)identity->bytes;
	bool drive = !strcmp(name, DRIVE_NAME);

	return (struct wire_attributes){
		.identity = *identity,
		.inode = 2,
		.size = drive ? 1024 * GIB : strtoull(name, NULL, 10),
		.mode = S_IFREG | 0400,
		.links = 1,
		.flags = drive ? WIRE_DRIVE : WIRE_SETTLED,
		.permissions = 2,
	};
}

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
	struct wire_hello asked;

	if (wire_decode_hello(hello, size, &asked))
		errx(1, "the client broke the protocol");
	auth_record(&wireless->transcript, hello, size);
	size = wire_encode_challenge(
		answer, &(struct wire_challenge){
				.oldest_version = WIRE_VERSION_OLDEST,
				.newest_version = WIRE_VERSION_NEWEST,
				.version = WIRE_VERSION_NEWEST,
				.window = wireless->link.window,
				.capabilities = asked.capabilities,
				.hold_milliseconds = asked.capabilities ? HOLD_MILLISECONDS : 0,
			});
	auth_record(&wireless->transcript, answer, size);
	return size;
}

static size_t admit(struct wireless *wireless, void *answer)
{
	struct wire_proof verdict = {};

	wireless->delay = strtoull(far_end_setting("PENSTOCK_BENCH_DELAY"), NULL, 10) * MICROSECOND;

	auth_prove(&wireless->transcript, &far_end_key, AUTH_SERVER, &verdict);
	return wire_encode_proof(answer, &verdict);
}

static uint32_t length_of(const struct wire_request *request, uint64_t size)
{
	if ((request->flags & WIRE_WHOLE) && size > request->length)
		return 0;
	return MIN(request->length, size - MIN(request->offset, size));
}

static void describe(const struct wire_request *request, struct wire_reply *reply)
{
	const char *slash = memrchr(request->path, '/', request->path_length);
	size_t start = slash ? slash + 1 - request->path : 0;
	struct wire_identity name = {};

	memcpy(name.bytes, request->path + start,
	       MIN(request->path_length - start, sizeof(name.bytes) - 1));
	reply->attributes = file_with(&name).size ? file_with(&name) : directory;
	reply->body = WIRE_BODY_ATTRIBUTES;
	reply->length = length_of(request, reply->attributes.size);
}

/* Each '/' in the path follows the name of a directory. */
static uint64_t walk(const struct wire_request *request)
{
	uint64_t fold = WIRE_FOLD_START;

	for (size_t i = 0; i < request->path_length; i++) {
		if (request->path[i] == '/')
			fold = wire_fold_permissions(fold, directory.permissions);
	}
	return fold;
}

static void vouch(const struct wire_request *request, struct wire_reply *reply)
{
	struct wire_attributes file =
		request->operation == WIRE_READ ? file_with(&request->identity) : reply->attributes;

	if (reply->length && !(file.flags & WIRE_DRIVE))
		reply->version = wire_version(&file);
	if ((request->flags & WIRE_WALK) && (request->operation == WIRE_OPEN || S_ISDIR(file.mode)))
		reply->path_permissions = walk(request);
}

static size_t serve(const void *message, size_t size, void *answer)
{
	struct wire_request request;
	struct wire_reply reply = {};

	if (wire_decode_request(message, size, &request))
		errx(1, "the client broke the protocol");
	reply.tag = request.tag;
	if (request.operation == WIRE_READ)
		reply.length = length_of(&request, file_with(&request.identity).size);
	else if (request.operation == WIRE_LOOKUP || request.operation == WIRE_OPEN)
		describe(&request, &reply);
	else if (request.operation == WIRE_STATFS)
		reply.body = WIRE_BODY_SPACE;
	else if (request.operation != WIRE_PING && request.operation != WIRE_RENEW)
		reply.error = -EINVAL;
	vouch(&request, &reply);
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
