/*
 * Linked with penstockd and wireless.c: $PENSTOCK_BENCH_CLIENTS clients, each of which opens the
 * exports "0" to $PENSTOCK_BENCH_EXPORTS - 1 and reads random blocks of them all. The server ends
 * after $PENSTOCK_BENCH_SECONDS. It must have one worker, whose CPU time includes these scripts.
 */
#include <err.h>
#include <stdlib.h>

#include "tests/bench/meter.h"
#include "tests/bench/wireless.h"

#define EXPORTS_MAX 1024

static struct wire_attributes exports[EXPORTS_MAX];
static unsigned export_count;
static struct listener *server;
static struct meter meter;

void far_end_listen(struct listener *listener, const union address *address)
{
	unsigned clients = strtoul(far_end_setting("PENSTOCK_BENCH_CLIENTS"), NULL, 10);

	export_count = strtoul(far_end_setting("PENSTOCK_BENCH_EXPORTS"), NULL, 10);
	if (!clients || !export_count || export_count > EXPORTS_MAX)
		errx(2, "give at least one client, and 1 to %d exports", EXPORTS_MAX);
	server = listener;
	meter = meter_for(strtod(far_end_setting("PENSTOCK_BENCH_SECONDS"), NULL));
	srandom(clock_now());
	while (clients--) {
		struct link *link = link_create(LINK_RDMA);

		if (!link)
			err(1, "link");
		link->local = link->remote = *address;
		listener->arrived(listener, link);
	}
}

void far_end_accepted(struct wireless *wireless)
{
	struct wire_hello hello = {
		.oldest_version = WIRE_VERSION_OLDEST,
		.newest_version = WIRE_VERSION_NEWEST,
		.dialled_port = address_port(&wireless->link.local),
		.window = LINK_WINDOW_MIN,
		.traffic_class = LINK_DEFAULT_CLASS,
		.capabilities = WIRE_CAPABILITIES, /* as a mount, whose reads cost the most */
	};
	uint8_t message[WIRE_HANDSHAKE_MAX];
	size_t size;

	address_pack(&wireless->link.local, hello.dialled_host);
	size = wire_encode_hello(message, &hello);
	auth_record(&wireless->transcript, message, size);
	far_end_say(wireless, message, size);
}

static void prove(struct wireless *wireless, const void *challenge, size_t size)
{
	uint8_t message[WIRE_HANDSHAKE_MAX];
	struct wire_proof proof = {};

	auth_record(&wireless->transcript, challenge, size);
	auth_prove(&wireless->transcript, &far_end_key, AUTH_CLIENT, &proof);
	far_end_say(wireless, message, wire_encode_proof(message, &proof));
}

static void ask(struct wireless *wireless, const struct wire_request *request)
{
	uint8_t message[WIRE_REQUEST_SIZE + WIRE_NAME_MAX];

	far_end_say(wireless, message, wire_encode_request(message, request));
}

static void open_export(struct wireless *wireless, unsigned number)
{
	char name[16];

	ask(wireless, &(struct wire_request){
			      .operation = WIRE_OPEN,
			      .tag = number,
			      .path = name,
			      .path_length = snprintf(name, sizeof(name), "%u", number),
		      });
}

static void read_block(struct wireless *wireless, uint16_t tag)
{
	const struct wire_attributes *export = &exports[random() % export_count];

	ask(wireless, &(struct wire_request){
			      .operation = WIRE_READ,
			      .tag = tag,
			      .identity = export->identity,
			      .offset = random() % (export->size / MIB) * MIB,
			      .length = MIB,
			      .path = "",
		      });
}

static void opened(struct wireless *wireless, const struct wire_reply *reply)
{
	if (reply->attributes.size < MIB)
		errx(1, "export %u is smaller than a block", reply->tag);
	exports[reply->tag] = reply->attributes;
	if (reply->tag + 1U < export_count) {
		open_export(wireless, reply->tag + 1);
		return;
	}
	for (uint16_t tag = 0; tag < READ_DEPTH; tag++)
		read_block(wireless, tag);
}

static void take_reply(struct wireless *wireless, const void *message, size_t size)
{
	struct wire_reply reply;
	int error = wire_decode_reply(message, size, &reply) ?: reply.error;

	if (error)
		errx(1, "a request failed: %s", strerror(-error));
	if (reply.body == WIRE_BODY_ATTRIBUTES)
		opened(wireless, &reply);
	else if (reply.length != MIB)
		errx(1, "a read was short");
	else if (meter_count(&meter, reply.length, wireless->link.owner.loop->now))
		read_block(wireless, reply.tag);
	else
		loop_stop(server->loop);
}

void far_end_hear(struct wireless *wireless, const void *message, size_t size)
{
	if (wireless->messages_heard == 0)
		prove(wireless, message, size);
	else if (wireless->messages_heard == 1)
		open_export(wireless, 0);
	else if (!server->loop->stopping)
		take_reply(wireless, message, size);
}
