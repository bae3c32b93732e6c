/*
 * The real client core, in the simulated world, against a server that answers anything. The client
 * must ask nothing before the proof, ask only what is valid, stay in its buffers, and finish.
 */
#include <sys/stat.h>

#include "client/remote/listing.h"
#include "client/remote/resolve.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/seal.h"
#include "tests/simulation/files.h"
#include "tests/simulation/world.h"
#include "tests/support/chance.h"

#define TIMEOUT (5 * SECOND)

enum trick {
	HONEST,
	SILENT,
	HANG_UP,
	EDITED,
	EDITED_AND_SEALED,
	TWICE,
	WRONG_PAYLOAD,
	TRICK_COUNT
};

struct session {
	struct list all_link;
	struct link *link;
	struct auth_transcript transcript;
	unsigned messages;
	bool proved;
	uint32_t offered;
	struct list payloads; /* those that the link has yet to send */
};

struct payload {
	struct list entry;
	uint8_t bytes[];
};

static struct input *script;
static struct loop server_loop, client_loop;
static struct list sessions = { &sessions, &sessions };
static struct key key;
static uint32_t needs;

static void payload_sent(struct link *link)
{
	free(list_pop(&((struct session *)link->owner.context)->payloads, struct payload, entry));
}

static void hang_up(struct session *session)
{
	struct payload *payload;

	link_close(session->link);
	while ((payload = list_pop(&session->payloads, struct payload, entry)))
		free(payload);
	list_remove(&session->all_link);
	free(session);
}

static void failed(struct link *link, int error, const char *cause)
{
	hang_up(link->owner.context);
}

static size_t take_data(const struct wire_request *request, uint8_t *data)
{
	static const char *const words[] = { "a", "/", "..", ".", "bb/", "../", "" };
	char *end = (char *)data;

	for (unsigned count = take_below(script, 8); count; count--) {
		const char *word = take_one_of(script, words);
		struct wire_entry entry = { { .mode = S_IFREG }, word, strlen(word) };

		if (request->operation == WIRE_LIST)
			end += wire_encode_entry(end, &entry);
		else if (*word)
			end = stpcpy(end, word);
		else
			end = (char *)memset(end, take(script, uint8_t), 255) + 255;
	}
	return end - (char *)data;
}

/* Over RDMA no data is sent: where that lands is up to the NIC, not to the code under test. */
static struct link_payload lend(struct session *session, const uint8_t *data, uint32_t size)
{
	struct payload *payload;

	if (!size || session->link->kind == LINK_RDMA)
		return (struct link_payload){};
	payload = malloc(sizeof(*payload) + size);
	list_append(&session->payloads, &payload->entry);
	return (struct link_payload){ memcpy(payload->bytes, data, size), size };
}

static size_t make_reply(const struct wire_request *request, uint8_t *answer, uint8_t *data,
			 uint32_t *data_size)
{
	static const int errors[] = { 0, 0, 0, 0, ENOTOPEN, ECURSORLOST, ELOOP, ESTALE };
	static const uint32_t modes[] = { S_IFDIR, S_IFLNK, S_IFREG, S_IFIFO };
	struct wire_reply reply = { -take_one_of(script, errors), .tag = request->tag };

	reply.body = request->operation == WIRE_STATFS ? WIRE_BODY_SPACE : WIRE_BODY_ATTRIBUTES;
	reply.attributes.mode = take_one_of(script, modes);
	reply.attributes.flags = take(script, uint8_t);
	reply.attributes.permissions = reply.version = take_below(script, 2);
	reply.position = take_below(script, 2);
	if (!reply.error && request->length)
		*data_size = reply.length = take_data(request, data);
	reply.checksum = crc32c(data, reply.length) + (take_below(script, 8) == 1);
	return wire_encode_reply(answer, &reply);
}

static size_t make_handshake(struct session *session, const void *message, size_t size,
			     uint8_t *answer)
{
	struct wire_challenge challenge = { WIRE_VERSION_OLDEST, WIRE_VERSION_NEWEST,
					    WIRE_VERSION_NEWEST, LINK_WINDOW_MIN };
	struct wire_proof proof;

	if (session->messages == 2) {
		auth_prove(&session->transcript, &key, AUTH_SERVER, &proof);
		return wire_encode_proof(answer, &proof);
	}
	auth_record(&session->transcript, message, size);
	if (needs && take_below(script, 8) != 1) {
		challenge.capabilities = WIRE_CAPABILITIES;
		challenge.hold_milliseconds = 1000;
	}
	return wire_encode_challenge(answer, &challenge);
}

static size_t edit(uint8_t *answer, size_t size)
{
	for (unsigned count = take_below(script, 4); count; count--) {
		size_t place = take_below(script, size);

		answer[place] = take(script, uint8_t);
	}
	return take_below(script, 8) == 1 ? 1 + take_below(script, LINK_FRAGMENT_SIZE) : size;
}

static void received(struct link *link, const void *message, size_t size)
{
	uint8_t answer[LINK_FRAGMENT_SIZE] = {}, honest[sizeof(answer)],
		data[8 * WIRE_ENTRY_MAX] = {};
	struct session *session = link->owner.context;
	unsigned choice = take_below(script, 16);
	enum trick trick = choice < TRICK_COUNT ? choice : HONEST;
	struct wire_request request;
	struct link_payload payload;
	uint32_t data_size = 0;

	if (++session->messages <= 2) {
		size = make_handshake(session, message, size, answer);
	} else {
		int error = wire_decode_request(message, size, &request);

		assert(session->proved && !error && !(needs & ~session->offered));
		size = make_reply(&request, answer, data, &data_size);
	}
	memcpy(honest, answer, sizeof(answer));
	if (trick == HANG_UP)
		hang_up(session);
	if (trick == HANG_UP || trick == SILENT)
		return;
	if (trick == EDITED || trick == EDITED_AND_SEALED)
		size = edit(answer, size);
	if (trick == EDITED_AND_SEALED)
		seal(answer, size);
	if (trick == WRONG_PAYLOAD)
		data_size = take_number(script) % sizeof(data);

	if (session->messages == 1) {
		struct wire_challenge sent;

		auth_record(&session->transcript, answer, size);
		if (!wire_decode_challenge(answer, size, &sent))
			session->offered = sent.capabilities;
	}
	if (session->messages == 2)
		session->proved = !memcmp(honest, answer, size);
	payload = lend(session, data, data_size);
	link_send(link, answer, size, &payload);
	if (trick == TWICE)
		link_send(link, answer, size, NULL);
}

static void arrived(struct listener *listener, struct link *link)
{
	static const struct link_events events = { .received = received,
						   .payload_sent = payload_sent,
						   .failed = failed };
	struct session *session = calloc(1, sizeof(*session));
	struct failure failure;

	session->link = link;
	list_init(&session->payloads);
	list_append(&sessions, &session->all_link);
	link_accept(link, &(struct link_owner){ &server_loop, NULL, &events, session }, &failure);
}

/* Each buffer is an allocation of its own, so that the sanitizer guards its ends. */
static struct request call(struct queue *queue, struct request request, struct listing *listing)
{
	uint64_t start = clock_now();

	request.buffer = calloc(1, MAX(request.length, 1));
	queue_call(queue, &request);
	assert(request.received <= request.length && clock_now() <= start + TIMEOUT + SECOND);
	assert(!is_on_loan(request.buffer, request.length));
	if (listing)
		request.error = listing_absorb(listing, &request, 0);
	free(request.buffer);
	request.buffer = NULL;
	return request;
}

static void use_capabilities(struct queue *queue, const char *path)
{
	static const struct wire_identity identities[WIRE_RENEW_MAX];
	struct request listed =
		call(queue, (struct request){ WIRE_XATTRS, WIRE_HELD, .length = KIB, .path = path },
		     NULL);

	assert(listed.error || listed.reply.body == WIRE_BODY_ATTRIBUTES);
	call(queue,
	     (struct request){ WIRE_RENEW, .path = "", .identities = identities,
			       .identity_count = WIRE_RENEW_MAX },
	     NULL);
}

static void use(struct queue *queue)
{
	static struct resolution found;
	char *scratch = calloc(1, PATH_MAX);
	struct listing listing = {};
	struct request opened;

	if (resolve_path(queue, "tree/./link/../file", 0, true, scratch, 0, &found))
		strcpy(found.path, "tree"); /* NOLINT(*insecureAPI.strcpy): it fits */
	free(scratch);
	opened =
		call(queue,
		     (struct request){ WIRE_OPEN, WIRE_STREAMS, .length = 100, .path = found.path },
		     NULL);
	call(queue,
	     (struct request){ WIRE_READ, .offset = MIB - 2, .length = 300, .path = found.path,
			       .stream_connection = opened.stream_connection },
	     NULL);
	call(queue, (struct request){ WIRE_STATFS, .path = found.path }, NULL);
	if (needs)
		use_capabilities(queue, found.path);
	while (!listing.complete && !call(queue,
					  (struct request){ WIRE_LIST, .offset = listing.cursor,
							    .length = KIB, .path = found.path },
					  &listing)
					     .error)
		;
	listing_reset(&listing);
}

static void run_client(void)
{
	static const char *const transports[] = { "transport=tcp", "transport=auto",
						  "transport=rdma" };
	struct failure failure;
	struct options options;
	struct client *client = NULL;
	struct queue *queue = NULL;
	int error;

	options_init(&options);
	options.timeout = TIMEOUT;
	error = options_parse(&options, "key=key", &failure) ||
		options_parse(&options, take_one_of(script, transports), &failure) ||
		client_create(&client, "127.0.0.1:/", &options, &failure);
	assert(!error);
	client->needs = needs = take_below(script, 2) ? WIRE_CAPABILITIES : 0;
	error = queue_create(&queue, client, &client_loop, 4, &failure);
	assert(!error);
	if (!queue_connect(queue, &failure))
		use(queue);
	queue_destroy(queue);
	client_destroy(client);
}

FUZZ(input)
{
	struct listener listeners[LINK_KINDS];
	struct failure failure;
	union address address;
	int error;

	script = input;
	world_begin();
	files_prepare();
	chance_seed(1);
	error = key_load(&key, "key", &failure) || loop_init(&server_loop, 0) ||
		loop_init(&client_loop, 0) ||
		address_resolve("127.0.0.1", DEFAULT_PORT, &address, 1, &failure) != 1;
	for (unsigned kind = 0; kind < LINK_KINDS; kind++) {
		listeners[kind] = (struct listener){ &server_loop, arrived };
		error = error ?: listener_open(&listeners[kind], kind, &address);
	}
	assert(!error);

	run_client();

	list_for_each_safe(session, &sessions, struct session, all_link)
		hang_up(session);
	for (unsigned kind = 0; kind < LINK_KINDS; kind++)
		listener_close(&listeners[kind]);
	loop_destroy(&client_loop);
	loop_destroy(&server_loop);
	network_assert_idle();
}
