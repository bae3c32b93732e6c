/*
 * Both transports, doing the worst that link.h allows. A payload is written bit by bit, and what is
 * under way when a link breaks lands as late as it may: when the receiver closes the link.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/link/transport.h"
#include "tests/simulation/world.h"
#include "tests/support/chance.h"

#define LISTENERS_MAX 16
#define NEWS_DELAY (2 * SECOND)

enum packet_kind {
	PACKET_CONNECTED,
	PACKET_MESSAGE,
	PACKET_ACKNOWLEDGED,
	PACKET_FAILED
};

struct packet {
	struct list entry;
	enum packet_kind kind;
	uint64_t due;
	int error;
	struct loan source, destination;
	size_t size, payload_size;
	bool begun;
	uint8_t bytes[]; /* the message, then the payload */
};

struct end {
	struct link link;
	struct list all_link;
	struct end *peer;
	struct list arriving, unacknowledged;
	struct timer delivery;
	uint8_t host;
	uint32_t key;
	unsigned receives_taken;
	bool deaf; /* nothing more arrives */
};

static struct list ends = { &ends, &ends };
static uint64_t down_until[LINK_KINDS][UINT8_MAX + 1];
static uint64_t dials[LINK_KINDS];
static struct {
	struct listener *listener;
	union address address;
} listeners[LISTENERS_MAX];

static struct end *to_end(struct link *link)
{
	return container_of(link, struct end, link);
}

static void await_next(struct end *end)
{
	const struct packet *packet = list_first(&end->arriving, struct packet, entry);

	if (packet && end->link.owner.loop && !end->deaf)
		loop_set_timer(end->link.owner.loop, &end->delivery,
			       MAX(packet->due, down_until[end->link.kind][end->host]));
}

static struct packet *post(struct end *to, enum packet_kind kind, size_t size)
{
	const struct packet *last = list_last(&to->arriving, struct packet, entry);
	struct packet *packet = malloc(sizeof(*packet) + size);
	uint64_t due = clock_now() + chance_scale(weather.link_delay);

	*packet =
		(struct packet){ .kind = kind,
				 .due = MAX(due, last ? last->due : 0) + size * weather.byte_time };
	list_append(&to->arriving, &packet->entry);
	await_next(to);
	return packet;
}

static void discard(struct packet *packet)
{
	loan_end(&packet->source);
	loan_end(&packet->destination);
	list_remove(&packet->entry);
	free(packet);
}

static void land(const struct packet *packet, size_t from, size_t to)
{
	if (packet->destination.bytes)
		memcpy((char *)packet->destination.bytes + from,
		       packet->bytes + packet->size + from, to - from);
}

static void begin_payload(struct end *end, struct packet *packet)
{
	struct link *link = &end->link;

	if (link->kind == LINK_TCP) {
		void *place = link->owner.events->payload_place(link, packet->bytes, packet->size,
								packet->payload_size);

		if (!place) {
			link_fail(link, -EPROTO, "it sent data that nobody asked for");
			return;
		}
		loan_begin(&packet->destination, place, packet->payload_size, false);
	}
	land(packet, 0, packet->payload_size / 2);
	packet->begun = true;
	packet->due = clock_now() + chance_scale(weather.link_delay);
}

static void take_message(struct end *end, struct packet *packet)
{
	land(packet, packet->payload_size / 2, packet->payload_size);
	loan_end(&packet->destination);
	end->receives_taken -= link_message_cost(packet->size);
	if (packet->payload_size && end->peer)
		post(end->peer, PACKET_ACKNOWLEDGED, 0);
	end->link.owner.events->received(&end->link, packet->bytes, packet->size);
}

static void take(struct end *end, struct packet *packet)
{
	struct link *link = &end->link;

	if (packet->kind == PACKET_CONNECTED) {
		link->owner.events->connected(link);
	} else if (packet->kind == PACKET_MESSAGE) {
		take_message(end, packet);
	} else if (packet->kind == PACKET_ACKNOWLEDGED) {
		discard(list_first(&end->unacknowledged, struct packet, entry));
		link->sent_at = link->owner.loop->now;
		link->owner.events->payload_sent(link);
	} else {
		link_fail(link, packet->error, "%s", strerror(-packet->error));
	}
}

static void deliver(struct task *task)
{
	struct end *end = container_of(task, struct end, delivery.task);
	struct packet *packet;

	while (!end->link.broken && !end->deaf &&
	       down_until[end->link.kind][end->host] <= clock_now() &&
	       (packet = list_first(&end->arriving, struct packet, entry)) &&
	       packet->due <= clock_now()) {
		if (packet->kind == PACKET_MESSAGE)
			end->link.received_at = end->link.owner.loop->now;
		if (packet->payload_size && !packet->begun) {
			begin_payload(end, packet);
			continue;
		}
		list_remove(&packet->entry);
		take(end, packet);
		free(packet);
	}
	if (!end->link.broken)
		await_next(end);
}

/* Each end on its own: it hears of it after what is under way, or before, or never. */
static void cut(struct end *end)
{
	struct packet *news;

	if (end->peer)
		end->peer->peer = NULL;
	end->peer = NULL;
	if (chance_one_in(3)) {
		end->deaf = true;
		return;
	}
	news = post(end, PACKET_FAILED, 0);
	news->error = -ECONNRESET;
	news->due = clock_now() + chance_scale(NEWS_DELAY);
	if (chance_one_in(2)) {
		list_remove(&news->entry);
		list_prepend(&end->arriving, &news->entry);
		await_next(end);
	}
}

static void flip_bit(uint8_t *bytes, size_t size, unsigned rate)
{
	if (size && chance_one_in(rate))
		bytes[chance_between(0, size - 1)] ^= 1 << chance_between(0, 7);
}

static void transmit(struct end *to, const struct link_frame *frame)
{
	const struct link_payload *payload = &frame->payload;
	size_t size = link_frame_size(frame);
	struct packet *packet = post(to, PACKET_MESSAGE, size + payload->size);

	packet->size = size;
	packet->payload_size = payload->size;
	memcpy(packet->bytes, frame->message, size);
	if (payload->size)
		memcpy(packet->bytes + size, payload->bytes, payload->size);
	flip_bit(packet->bytes, size, weather.message_flip_rate);
	flip_bit(packet->bytes + size, payload->size, weather.payload_flip_rate);

	to->receives_taken += link_message_cost(size);
	if (to->link.kind != LINK_RDMA)
		return;
	assert(to->receives_taken <= to->link.window && "no receive is posted for this send");
	if (payload->size) {
		assert(payload->remote_key == to->key);
		loan_begin(&packet->destination, (void *)payload->remote_address, payload->size,
			   false);
	}
}

static void flush(struct link *link)
{
	struct end *end = to_end(link);

	list_for_each_safe(frame, &link->outgoing, struct link_frame, entry) {
		struct end *peer = end->peer;

		if (frame->payload.size) {
			struct packet *receipt = calloc(1, sizeof(*receipt));

			loan_begin(&receipt->source, frame->payload.bytes, frame->payload.size,
				   true);
			list_append(&end->unacknowledged, &receipt->entry);
		}
		if (peer)
			transmit(peer, frame);
		link_drop_frame(link, frame);
		if (peer && chance_one_in(weather.cut_rate)) {
			cut(end);
			cut(peer);
		}
	}
}

static void set_up(struct end *end, const union address *server)
{
	static uint32_t keys;
	uint8_t host[16];

	address_pack(server, host);
	end->host = host[15];
	end->key = ++keys;
	list_init(&end->arriving);
	list_init(&end->unacknowledged);
	task_init(&end->delivery.task, deliver);
	list_append(&ends, &end->all_link);
}

static int dial(struct link *link, const struct link_target *target, struct failure *failure)
{
	struct end *end = to_end(link);

	dials[link->kind]++;
	set_up(end, &target->remote);
	if (down_until[link->kind][end->host] > clock_now())
		return 0;
	for (unsigned i = 0; i < LISTENERS_MAX; i++) {
		struct listener *listener = listeners[i].listener;

		if (!listener || listener->kind != link->kind ||
		    !address_equal(&listeners[i].address, &target->remote))
			continue;
		end->peer = to_end(link_create(link->kind));
		set_up(end->peer, &target->remote);
		end->peer->peer = end;
		end->peer->link.local = end->peer->link.remote = target->remote;
		if (link->kind == LINK_RDMA)
			end->peer->link.window = link->window;
		listener->arrived(listener, &end->peer->link);
		return 0;
	}
	post(end, PACKET_FAILED, 0)->error = -ECONNREFUSED;
	return 0;
}

static int accept_link(struct link *link, struct failure *failure)
{
	if (to_end(link)->peer)
		post(to_end(link)->peer, PACKET_CONNECTED, 0);
	await_next(to_end(link));
	return 0;
}

static void close_link(struct link *link)
{
	struct end *end = to_end(link);

	list_for_each_safe(packet, &end->arriving, struct packet, entry) {
		land(packet, 0, packet->payload_size);
		discard(packet);
	}
	list_for_each_safe(receipt, &end->unacknowledged, struct packet, entry)
		discard(receipt);
	if (end->peer) {
		end->peer->peer = NULL;
		post(end->peer, PACKET_FAILED, 0)->error = -ESHUTDOWN;
	}
	task_cancel(&end->delivery.task);
	list_remove(&end->all_link);
}

static uint32_t remote_key(struct link *link, int region)
{
	return to_end(link)->key;
}

static int listen_on(struct listener *listener, const union address *address)
{
	unsigned place = 0;

	for (; listeners[place].listener; place++)
		assert(place + 1 < LISTENERS_MAX);
	listeners[place].listener = listener;
	listeners[place].address = *address;
	listener->watch.fd = eventfd(0, EFD_CLOEXEC); /* link.c wants something to watch */
	return 0;
}

static void unlisten(struct listener *listener)
{
	for (unsigned i = 0; i < LISTENERS_MAX; i++) {
		if (listeners[i].listener == listener)
			listeners[i].listener = NULL;
	}
	close(listener->watch.fd);
}

#define EITHER_TRANSPORT                                                          \
	.dial = dial, .accept = accept_link, .flush = flush, .close = close_link, \
	.listen = listen_on, .unlisten = unlisten, .object_size = sizeof(struct end)

const struct link_transport rdma_transport = { EITHER_TRANSPORT, .remote_key = remote_key,
					       .payload_budget = 4 * MIB };
const struct link_transport tcp_transport = { EITHER_TRANSPORT, .payload_budget = MIB };

void network_fail(unsigned kind, uint8_t last_byte, uint64_t time)
{
	down_until[kind][last_byte] = MAX(down_until[kind][last_byte], clock_now() + time);
}

uint64_t network_dials(unsigned kind)
{
	return dials[kind];
}

void network_cut_all(void)
{
	list_for_each(end, &ends, struct end, all_link)
		cut(end);
}

void network_assert_idle(void)
{
	assert(list_empty(&ends) && "a link was never closed");
	memset(down_until, 0, sizeof(down_until));
}
