/* Chooses a connection for each request, and decides what its reply, or the lack of one, means. */
#include "client/remote/queue.h"

#include <errno.h>
#include <stdlib.h>

#include "client/remote/rail.h"
#include "proto/base/arena.h"
#include "proto/base/hash.h"

#define BUSY_TICK (100 * MILLISECOND)
#define IDLE_TICK (500 * MILLISECOND)
#define MISMATCHES_MAX 8
/* Rails that share a bottleneck differ by as much as their loads do, which must not feed on itself.
 */
#define PACE_TOLERANCE 4

uint64_t queue_lane(const char *path)
{
	return hash64(1, path, strcspn(path, "/"));
}

static bool counts_as_read(const struct request *request)
{
	return request->operation == WIRE_READ;
}

static struct list *list_of(struct queue *queue, const struct request *request)
{
	return counts_as_read(request) ? &queue->waiting_reads : &queue->waiting_others;
}

static void finish(struct queue *queue, struct request *request, int error)
{
	request->error = error;
	request->finished_at = queue->loop->now;
	counter_add(&queue->counters.errors, error == -EIO || error == -ETIMEDOUT);
	request->done(request);
}

void queue_wake(struct queue *queue)
{
	if (!list_empty(&queue->waiting_reads) || !list_empty(&queue->waiting_others))
		loop_defer(queue->loop, &queue->pump);
}

void queue_submit(struct queue *queue, struct request *request)
{
	request->received = request->drive_time = 0;
	request->submitted_at = queue->loop->now;
	request->mismatches = 0;
	request->reopening = false;
	/*
	 * Lookups that hang must not use up the tags of the same export's reads, nor the reverse.
	 */
	request->lane = queue_lane(request->path) + !counts_as_read(request);
	list_append(list_of(queue, request), &request->entry);
	queue_wake(queue);
}

static uint64_t best_pace(struct queue *queue)
{
	uint64_t best = UINT64_MAX;

	for (unsigned i = 0; i < queue->client->route_count; i++) {
		const struct connection *connection = rail_connection(&queue->rails[i], 0);

		best = MIN(best, (connection ? connection_pace(connection) : 0) ?: best);
	}
	return best;
}

/* An idle connection costs nothing however slow it was, so its pace stays known. */
static uint64_t cost_on(const struct connection *connection, const struct request *request,
			uint64_t pace)
{
	bool damaged_it = request->mismatches && connection->route == request->route;
	uint64_t slowness = MAX(connection_pace(connection) / pace / PACE_TOLERANCE, 1);

	return connection_load(connection) * slowness + damaged_it * (GIB / 2);
}

/* The least loaded connection with room. Ties go round, so that a lone reader uses all rails. */
static struct connection *choose_connection(struct queue *queue, const struct request *request)
{
	unsigned count = queue->client->route_count;
	uint64_t pace = best_pace(queue);
	struct connection *best = NULL;

	for (unsigned i = 0; i < count; i++) {
		struct rail *rail = &queue->rails[(queue->next_rail + i) % count];
		struct connection *connection = rail_connection(rail, request->stream_connection);

		if (connection && connection_has_room(connection, request) &&
		    (!best || cost_on(connection, request, pace) < cost_on(best, request, pace)))
			best = connection;
	}
	queue->next_rail += best != NULL;
	return best;
}

static bool try_send(struct queue *queue, struct request *request)
{
	struct connection *connection = choose_connection(queue, request);

	if (!connection)
		return false;
	list_remove(&request->entry);
	if (counts_as_read(request))
		shares_take(&queue->reads, request->lane, 1, queue->loop->now);
	counter_add(&queue->counters.requests, 1);
	request->route = connection->route;
	connection_send(connection, request);
	return true;
}

static bool read_may_go(const struct queue *queue, uint64_t lane)
{
	return queue->reads.held < queue->reads.capacity &&
	       shares_within_depth(&queue->reads, lane, queue->depth, queue->loop->now);
}

static void pump(struct task *task)
{
	struct queue *queue = container_of(task, struct queue, pump);

	list_for_each_safe(request, &queue->waiting_others, struct request, entry)
		try_send(queue, request);
	list_for_each_safe(request, &queue->waiting_reads, struct request, entry) {
		if (read_may_go(queue, request->lane))
			try_send(queue, request);
		else if (!read_may_go(queue, 0)) /* not even a lane that holds nothing */
			break;
	}
}

static int reason_to_drop(struct queue *queue, const struct request *request)
{
	bool connected = !request->stream_connection;

	for (unsigned i = 0; !connected && i < queue->client->route_count; i++)
		connected = rail_connection(&queue->rails[i], request->stream_connection);
	if (!connected)
		return -ECONNRESET;
	if (request->abandoned && *request->abandoned)
		return -ECANCELED;
	return request->deadline && request->deadline <= queue->loop->now ? -ETIMEDOUT : 0;
}

static void send_again(struct queue *queue, struct request *request)
{
	list_prepend(list_of(queue, request), &request->entry);
}

static void take_damage(struct queue *queue, struct request *request)
{
	counter_add(&queue->counters.checksum_errors, 1);
	log_unless_repeated("%s: data failed its checksum on the way; check the network",
			    request->route->name);
	if (++request->mismatches == MISMATCHES_MAX || request->stream_connection)
		finish(queue, request, -EIO);
	else
		send_again(queue, request);
}

static void take_reply(struct queue *queue, struct request *request, const struct wire_reply *reply)
{
	bool file_read = request->operation == WIRE_READ && !request->stream_connection;

	if (file_read && reply->error == -ENOTOPEN && !request->reopening) {
		counter_add(&queue->counters.reopens, 1);
		request->reopening = true;
		send_again(queue, request);
		return;
	}
	request->reply = *reply;
	request->received += reply->length;
	request->mismatches = 0;
	request->reopening = false;
	if (reply->length && (request->operation == WIRE_READ || request->operation == WIRE_OPEN)) {
		counter_add(&queue->counters.reads, 1);
		counter_add(&queue->counters.read_bytes, reply->length);
	}
	if (file_read && !reply->error && reply->length == request->asked &&
	    request->received < request->length)
		send_again(queue, request); /* the range goes on in the next block */
	else
		finish(queue, request, reply->error == -ENOTOPEN ? -EIO : reply->error);
}

void queue_returned(struct queue *queue, struct request *request, const struct wire_reply *reply,
		    bool damaged)
{
	if (counts_as_read(request))
		shares_give_back(&queue->reads, request->lane, 1, queue->loop->now);
	if (damaged) {
		take_damage(queue, request);
	} else if (reply) {
		take_reply(queue, request, reply);
	} else if (reason_to_drop(queue, request)) {
		finish(queue, request, reason_to_drop(queue, request));
	} else {
		counter_add(&queue->counters.resends, 1);
		send_again(queue, request);
	}
	queue_wake(queue);
}

static void drop_waiting(struct queue *queue, struct list *waiting, int error)
{
	struct request *dropped;
	struct list ended;

	list_init(&ended);
	list_for_each_safe(request, waiting, struct request, entry) {
		request->error = error ?: reason_to_drop(queue, request);
		if (request->error)
			list_move_last(&ended, &request->entry);
	}
	while ((dropped = list_pop(&ended, struct request, entry)))
		finish(queue, dropped, dropped->error);
}

static void tick(struct task *task)
{
	struct queue *queue = container_of(task, struct queue, tick.task);
	bool busy = false;

	for (unsigned i = 0; i < queue->client->route_count; i++)
		busy |= rail_tick(&queue->rails[i]);
	drop_waiting(queue, &queue->waiting_reads, 0);
	drop_waiting(queue, &queue->waiting_others, 0);
	queue_wake(queue); /* a lane may have come to count as hung */
	if (!list_linked(
		    &queue->tick.task.entry)) /* a connection that changed has asked for one now */
		loop_set_timer(queue->loop, &queue->tick,
			       busy ? queue->loop->now + BUSY_TICK
				    : clock_next_beat(queue->loop->now, IDLE_TICK));
}

int queue_connect_by(struct queue *queue, uint64_t deadline, struct failure *failure)
{
	int error = 0;

	for (unsigned i = 0; i < queue->client->route_count && !error; i++) {
		while (!rail_settled(&queue->rails[i])) {
			if (queue->loop->now >= deadline)
				return fail(failure, -ETIMEDOUT, "%s does not answer",
					    queue->client->routes[i].name);
			loop_turn(queue->loop, deadline);
		}
		error = rail_verdict(&queue->rails[i], failure);
	}
	return error;
}

int queue_connect(struct queue *queue, struct failure *failure)
{
	return queue_connect_by(queue, NEVER, failure);
}

const struct link *queue_link(struct queue *queue, unsigned index)
{
	const struct connection *connection = rail_connection(&queue->rails[index], 0);

	return connection ? connection->link : NULL;
}

int queue_numa_node(struct queue *queue)
{
	const struct link *link = queue_link(queue, 0);

	return link ? link->numa_node : NUMA_NODE_ANY;
}

static void call_done(struct request *request)
{
	*(bool *)request->context = true;
}

int queue_call_within(struct queue *queue, struct request *request, uint64_t timeout)
{
	bool done = false;

	request->deadline = clock_deadline(clock_now(), timeout);
	request->done = call_done;
	request->context = &done;
	queue_submit(queue, request);
	while (!done)
		loop_turn(queue->loop, NEVER);
	request->context = NULL;
	return request->error;
}

int queue_call(struct queue *queue, struct request *request)
{
	return queue_call_within(queue, request, queue->client->options.timeout);
}

int queue_create(struct queue **result, struct client *client, struct loop *loop, unsigned depth,
		 struct failure *failure)
{
	struct queue *queue = calloc(1, sizeof(*queue));
	struct rail *rails = calloc(client->route_count, sizeof(*rails));

	if (!queue || !rails || shares_init(&queue->reads, 4 * depth)) {
		free(queue);
		free(rails);
		return fail(failure, -ENOMEM, "out of memory");
	}
	queue->client = client;
	queue->loop = loop;
	queue->depth = depth;
	queue->rails = rails;
	list_init(&queue->waiting_reads);
	list_init(&queue->waiting_others);
	task_init(&queue->pump, pump);
	task_init(&queue->tick.task, tick);
	for (unsigned i = 0; i < client->route_count; i++)
		rail_init(&rails[i], queue, &client->routes[i]);
	loop_defer(loop, &queue->tick.task);
	*result = queue;
	return 0;
}

void queue_destroy(struct queue *queue)
{
	if (!queue)
		return;
	for (unsigned i = 0; i < queue->client->route_count; i++)
		rail_close(&queue->rails[i]);
	drop_waiting(queue, &queue->waiting_reads, -ESHUTDOWN);
	drop_waiting(queue, &queue->waiting_others, -ESHUTDOWN);
	task_cancel(&queue->pump);
	task_cancel(&queue->tick.task);
	shares_destroy(&queue->reads);
	free(queue->rails);
	free(queue);
}
