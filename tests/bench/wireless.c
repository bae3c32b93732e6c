/* The transport of wireless.h. */
#include "tests/bench/wireless.h"

#include <err.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct message {
	struct list entry;
	uint64_t due;
	size_t size;
	uint8_t bytes[];
};

struct key far_end_key;

const char *far_end_setting(const char *name)
{
	const char *value = getenv(name);

	if (!value)
		errx(2, "%s is not set; tests/bench/paths.py runs this program", name);
	return value;
}

__attribute__((constructor)) static void load_key(void)
{
	struct failure failure;

	if (key_load(&far_end_key, far_end_setting("PENSTOCK_BENCH_KEY"), &failure))
		errx(1, "%s", failure.text);
}

static struct wireless *to_wireless(struct link *link)
{
	return container_of(link, struct wireless, link);
}

void far_end_say(struct wireless *wireless, const void *bytes, size_t size)
{
	struct message *message = malloc(sizeof(*message) + size);

	if (!message)
		err(1, "malloc");
	message->due = wireless->delay ? clock_now() + wireless->delay : 0;
	message->size = size;
	memcpy(message->bytes, bytes, size);
	list_append(&wireless->arriving, &message->entry);
	loop_add_poller(wireless->link.owner.loop, &wireless->poller);
}

static struct message *next_due(struct wireless *wireless)
{
	struct message *message = list_first(&wireless->arriving, struct message, entry);

	return message && message->due <= wireless->link.owner.loop->now ? message : NULL;
}

static bool deliver(struct poller *poller)
{
	struct wireless *wireless = container_of(poller, struct wireless, poller);
	bool any = wireless->dialling || wireless->payloads || next_due(wireless);
	struct link *link = &wireless->link;
	struct message *message;

	if (wireless->dialling) {
		wireless->dialling = false;
		link->owner.events->connected(link);
	}
	for (; !link->broken && wireless->payloads; wireless->payloads--) {
		link->sent_at = link->owner.loop->now;
		link->owner.events->payload_sent(link);
	}
	while (!link->broken && (message = next_due(wireless))) {
		list_remove(&message->entry);
		link->received_at = link->owner.loop->now;
		link->owner.events->received(link, message->bytes, message->size);
		free(message);
	}
	return any;
}

/* What has yet to be said will come from this very thread, which adds the poller again. */
static void arm(struct poller *poller)
{
	struct wireless *wireless = container_of(poller, struct wireless, poller);
	const struct message *first = list_first(&wireless->arriving, struct message, entry);

	if (first && first->due) {
		struct itimerspec at = { .it_value = { (time_t)(first->due / SECOND),
						       (long)(first->due % SECOND) } };

		timerfd_settime(wireless->alarm.fd, TFD_TIMER_ABSTIME, &at, NULL);
	}
}

static void ring(struct watch *watch, uint32_t events)
{
	struct wireless *wireless = container_of(watch, struct wireless, alarm);

	loop_add_poller(wireless->link.owner.loop, &wireless->poller);
}

static void flush(struct link *link)
{
	struct wireless *wireless = to_wireless(link);

	list_for_each_safe(frame, &link->outgoing, struct link_frame, entry) {
		wireless->payloads += frame->payload.size != 0;
		far_end_hear(wireless, frame->message, link_frame_size(frame));
		wireless->messages_heard++;
		link_drop_frame(link, frame);
	}
	loop_add_poller(link->owner.loop, &wireless->poller);
}

static struct wireless *start(struct link *link)
{
	struct wireless *wireless = to_wireless(link);

	wireless->poller = (struct poller){ .poll = deliver, .arm = arm };
	list_init(&wireless->poller.entry);
	list_init(&wireless->arriving);
	wireless->alarm =
		(struct watch){ .fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), .ready = ring };
	if (loop_watch(link->owner.loop, &wireless->alarm, EPOLLIN | EPOLLET))
		err(1, "timerfd");
	loop_add_poller(link->owner.loop, &wireless->poller);
	return wireless;
}

static int dial(struct link *link, const struct link_target *target, struct failure *failure)
{
	start(link)->dialling = true;
	return 0;
}

static int accept_link(struct link *link, struct failure *failure)
{
	far_end_accepted(start(link));
	return 0;
}

static void close_link(struct link *link)
{
	struct wireless *wireless = to_wireless(link);
	struct message *message;

	if (!link->owner.loop)
		return;
	list_remove(&wireless->poller.entry);
	loop_watch(link->owner.loop, &wireless->alarm, 0);
	close(wireless->alarm.fd);
	while ((message = list_pop(&wireless->arriving, struct message, entry)))
		free(message);
}

static union address listening_on;

static void first_turn(struct watch *watch, uint32_t events)
{
	eventfd_read(watch->fd, &(eventfd_t){ 0 });
	far_end_listen(container_of(watch, struct listener, watch), &listening_on);
}

static int listen_on(struct listener *listener, const union address *address)
{
	listening_on = *address;
	listener->watch = (struct watch){ .fd = eventfd(1, EFD_CLOEXEC), .ready = first_turn };
	return 0;
}

static void unlisten(struct listener *listener)
{
	close(listener->watch.fd);
}

const struct link_transport rdma_transport = {
	.dial = dial,
	.accept = accept_link,
	.flush = flush,
	.close = close_link,
	.listen = listen_on,
	.unlisten = unlisten,
	.object_size = sizeof(struct wireless),
	.payload_budget = 16 * MIB,
};
