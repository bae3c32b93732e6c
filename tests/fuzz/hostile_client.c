/*
 * The real server, in the simulated world, against clients that say anything at any time. It must
 * serve nothing before the proof and nothing from outside its exports, and get every slot back.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/auth.h"
#include "proto/link/link.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/seal.h"
#include "tests/simulation/files.h"
#include "tests/simulation/world.h"
#include "tests/support/chance.h"

#define PEERS 2
#define ACTIONS_MAX 64

enum action {
	REQUEST,
	FLOOD,
	SEALED_BYTES,
	ANY_BYTES,
	PAYLOAD,
	WAIT,
	REDIAL,
	STALL,
	ACTION_COUNT
};

enum manners {
	PROPER,
	EDITED_HELLO,
	WRONG_KEY,
	MUTE,
	MANNERS_COUNT
};

static struct peer {
	struct link *link;
	struct auth_transcript transcript;
	enum manners manners;
	uint8_t edit_place, edit;
	bool proved;
	unsigned messages;
	char sink[WIRE_BLOCK_SIZE];
} peers[PEERS];

static struct loop loop;
static struct key key;
static struct wire_identity identities[4]; /* from the latest replies, newest first */
static uint64_t cursor;

static void connected(struct link *link)
{
	struct peer *peer = link->owner.context;
	struct wire_hello hello = { WIRE_VERSION_OLDEST, WIRE_VERSION_NEWEST,
				    .dialled_port = DEFAULT_PORT, .window = LINK_WINDOW_MIN };
	uint8_t message[WIRE_HANDSHAKE_MAX];
	size_t size;

	if (peer->manners == MUTE)
		return;
	/* The second client is an old one. */
	hello.capabilities = peer == peers ? WIRE_CAPABILITIES : 0;
	address_pack(&link->remote, hello.dialled_host);
	size = wire_encode_hello(message, &hello);
	if (peer->manners == EDITED_HELLO)
		message[peer->edit_place % size] ^= peer->edit;
	auth_record(&peer->transcript, message, size);
	link_send(link, message, size, NULL);
}

static void *payload_place(struct link *link, const void *message, size_t size, size_t payload_size)
{
	struct peer *peer = link->owner.context;

	assert(peer->proved && payload_size <= sizeof(peer->sink));
	return peer->sink;
}

static void take_reply(const struct peer *peer, const void *message, size_t size)
{
	struct wire_reply reply;
	int error = wire_decode_reply(message, size, &reply);

	assert(peer->proved && !error);
	assert(!memmem(peer->sink, MIN(reply.length, KIB), SECRET, strlen(SECRET)));
	if (peer != peers && peer->manners == PROPER)
		assert(!reply.version && !reply.path_permissions && !reply.path_attributes &&
		       (reply.body != WIRE_BODY_ATTRIBUTES || !reply.attributes.permissions));
	cursor = reply.position ?: cursor;
	if (reply.body == WIRE_BODY_ATTRIBUTES &&
	    !wire_same_identity(identities, &reply.attributes.identity)) {
		assert(!S_ISREG(reply.attributes.mode) || reply.attributes.size != strlen(SECRET));
		memmove(identities + 1, identities, sizeof(identities) - sizeof(*identities));
		identities[0] = reply.attributes.identity;
	}
}

static void received(struct link *link, const void *message, size_t size)
{
	struct peer *peer = link->owner.context;
	uint8_t answer[WIRE_HANDSHAKE_MAX];
	struct wire_proof proof;

	if (++peer->messages > 2) {
		take_reply(peer, message, size);
	} else if (peer->messages == 2) {
		assert(!wire_decode_proof(message, size, &proof));
		assert(peer->proved || proof.verdict != WIRE_ACCEPTED);
	} else if (peer->manners != MUTE) {
		auth_record(&peer->transcript, message, size);
		peer->proved = peer->manners != WRONG_KEY;
		auth_prove(&peer->transcript, peer->proved ? &key : &(struct key){}, AUTH_CLIENT,
			   &proof);
		link_send(link, answer, wire_encode_proof(answer, &proof), NULL);
	}
}

static void hang_up(struct peer *peer)
{
	if (peer->link)
		link_close(peer->link);
	peer->link = NULL;
}

static void failed(struct link *link, int error, const char *cause)
{
	hang_up(link->owner.context);
}

static void dial(struct peer *peer, enum manners manners)
{
	static const struct link_events events = { connected, payload_place, received,
						   .failed = failed };
	struct link_target target = { .window = LINK_WINDOW_MAX };
	struct failure failure;

	hang_up(peer);
	peer->manners = manners;
	peer->transcript.size = peer->messages = peer->proved = 0;
	address_resolve("127.0.0.1", DEFAULT_PORT, &target.remote, 1, &failure);
	link_dial(&peer->link, LINK_TCP, &target,
		  &(struct link_owner){ &loop, NULL, &events, peer }, &failure);
	world_run_for(MILLISECOND);
}

static size_t take_path(struct input *input, char *path)
{
	static const char *const starts[] = { "drive",       "tree",      "tree/large",
					      "tree/folder", "tree/link", "tree/up/secret",
					      "pipe",        "" };
	static const char *const names[] = { "/secret", "/up", "/..",    "/1",
					     "/tree",   "/",   "/empty", "/link" };
	char *end = stpcpy(path, take_one_of(input, starts));
	unsigned shape = take_below(input, 16);

	for (unsigned i = 12; i < shape; i++)
		end = stpcpy(end, take_one_of(input, names));
	for (unsigned i = shape == 1 ? take_below(input, 75) : 0; i; i--) {
		*end++ = '/';
		end = (char *)memset(end, 'n', 200) + 200;
	}
	return end - path;
}

static size_t take_request(struct input *input, uint8_t *message)
{
	char path[WIRE_PATH_MAX];
	struct wire_request request = { .path = path };

	request.operation = take_below(input, WIRE_OPERATION_END + 4) ?: WIRE_OPEN;
	if (request.operation >= WIRE_OPERATION_END)
		request.operation = request.operation % 2 ? WIRE_OPEN : WIRE_READ;
	request.flags = take(input, uint16_t) % (2 * WIRE_UNSENT);
	request.flags &= take(input, uint16_t); /* most of them make a request fail */
	request.identity = take_one_of(input, identities);
	request.offset = take_below(input, 4) == 1
				 ? cursor
				 : take_number(input) >> (take_below(input, 4) ? 48 : 0);
	request.length = wire_first_piece(request.offset, MIB >> take_below(input, 22));
	request.identities = identities;
	if (request.operation == WIRE_RENEW)
		request.identity_count = take_below(input, ARRAY_SIZE(identities) + 1);
	else
		request.path_length = take_path(input, path);
	return wire_encode_request(message, &request);
}

static void send_something(struct input *input, struct peer *peer, enum action action)
{
	uint8_t message[LINK_MESSAGE_MAX];
	size_t size;

	if (action == REQUEST || action == FLOOD) {
		size = take_request(input, message);
	} else {
		size = 1 + take_below(input, WIRE_HANDSHAKE_MAX);
		take_bytes(input, message, size);
	}
	if (action == SEALED_BYTES)
		seal(message, size);
	if (!peer->link)
		dial(peer, PROPER);
	for (unsigned count = action == FLOOD ? take_below(input, 140) : 1; count && peer->link;
	     count--)
		link_send(peer->link, message, size, NULL);
	world_run_for(MICROSECOND);
}

static void act(struct input *input)
{
	unsigned choice = take(input, uint8_t);
	struct peer *peer = &peers[choice >> 7];
	enum action action = choice % 32 < ACTION_COUNT ? choice % 32 : REQUEST;

	if (action == WAIT) {
		world_run_for(take(input, uint8_t) * (20 * MILLISECOND));
	} else if (action == REDIAL) {
		peer->edit_place = take(input, uint8_t);
		peer->edit = take(input, uint8_t);
		dial(peer, take_below(input, MANNERS_COUNT));
	} else if (action == STALL) {
		weather.byte_time = take_below(input, 20) * MICROSECOND;
	} else if (action == PAYLOAD && peer->link) {
		link_send(peer->link, "?", 1, &(struct link_payload){ &peer->edit, 1 });
		world_run_for(MILLISECOND);
	} else {
		send_something(input, peer, action);
	}
}

static void begin(struct input *input)
{
	struct failure failure;
	int error, producer;

	world_begin();
	files_prepare();
	chance_seed(1);
	memset(identities, 0, sizeof(identities));
	cursor = 0;
	mkfifo("pipe", 0600);
	host_start((const char *[]){ "--key=key", "--listen=127.0.0.1", "--workers=1",
				     "--memory=4M", "drive", "tree", "pipe", NULL });
	producer = open("pipe", O_WRONLY | O_CLOEXEC);
	error = write(producer, "a stream", 8) != 8 || close(producer) || loop_init(&loop, 0) ||
		key_load(&key, "key", &failure);
	assert(!error);
	weather.disk_delay = weather.pool_delay = take_below(input, 2) * SECOND;
	weather.cache_miss_rate = take_below(input, 2);
}

static unsigned count_descriptors(void)
{
	unsigned count = 0;

	for (int fd = 0; fd < 64; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

FUZZ(input)
{
	unsigned descriptors = count_descriptors();

	begin(input);
	for (unsigned i = 0; i < ACTIONS_MAX && input->left; i++)
		act(input);
	for (unsigned i = 0; i < PEERS; i++)
		hang_up(&peers[i]);
	loop_destroy(&loop);
	host_stop();
	network_assert_idle();
	assert(count_descriptors() == descriptors);
}
