/* When to dial what: RDMA first, TCP while RDMA is away, and back again. */
#include "client/remote/rail.h"

#include <errno.h>

#define RETRY_SOON (100 * MILLISECOND)
#define RETRY_LATER (2 * SECOND)
/*
 * How long RDMA gets by itself after a loss, and how many tries before it is thought to stay away.
 */
#define RDMA_GRACE (300 * MILLISECOND)
#define RDMA_EAGER_TRIES 10
/* After a restart TCP's turn may come first. For this long, a rail on TCP stays alert for RDMA's.
 */
#define SHORT_OUTAGE (20 * SECOND)
#define UNANSWERED_TRIES 4
/* The loss, a refusal of the old key and one of the file's; see key_file.h. */
#define KEY_EAGER_TRIES 3
/* What a dying server sent may arrive this long after its first connection broke. */
#define LAST_WORDS_TIME (500 * MILLISECOND)
/* Just after a restart, a rail seems to lead elsewhere until the other rails notice. */
#define MISMATCH_TIME (5 * SECOND)

static bool is_up(const struct rail *rail, enum link_kind kind)
{
	return rail->connections[kind].state == CONNECTION_UP;
}

static bool is_chosen(const struct rail *rail, enum link_kind kind)
{
	return link_kind_chosen(kind, rail->queue->client->options.transport);
}

/* The server answered and said no, so another address or transport would not help. */
static bool was_refused(const struct connection *connection)
{
	int error = connection->error;

	return error == -EKEYREJECTED || error == -EPROTONOSUPPORT || error == -EUSERS ||
	       error == -EXDEV;
}

/* A TCP dial is answered by the kernel, but an RDMA dial by the server, which may be busy. */
static unsigned tries_allowed(const struct rail *rail, enum link_kind kind)
{
	bool last_hope = rail == rail->queue->rails && !is_chosen(rail, LINK_TCP);
	bool unanswered = rail->connections[kind].error == -ETIMEDOUT;

	return rail->route->remote_count * (last_hope && unanswered ? UNANSWERED_TRIES : 1);
}

static bool has_failed(const struct rail *rail, enum link_kind kind)
{
	return !is_chosen(rail, kind) || was_refused(&rail->connections[kind]) ||
	       rail->attempts[kind].failures >= tries_allowed(rail, kind);
}

struct connection *rail_connection(struct rail *rail, uint64_t wanted)
{
	for (enum link_kind kind = 0; kind < LINK_KINDS; kind++) {
		if (is_up(rail, kind) && (!wanted || rail->connections[kind].id == wanted))
			return &rail->connections[kind];
	}
	return NULL;
}

static bool is_hopeless(const struct rail *rail, const struct connection *connection)
{
	if (connection->error == -EKEYREJECTED && rail->started)
		return rail->attempts[connection->kind].failures > KEY_EAGER_TRIES;
	return was_refused(connection) && connection->error != -EXDEV;
}

static void note_failure(struct rail *rail, const struct connection *connection)
{
	struct attempts *attempts = &rail->attempts[connection->kind];
	bool on_tcp = connection->kind == LINK_RDMA && is_up(rail, LINK_TCP);
	struct redial *redial = &rail->route->redials[connection->kind];
	uint64_t pause = RETRY_SOON;

	redial_failed(redial, connection->dialled_at);
	if (++attempts->failures < rail->route->remote_count)
		pause = 0;
	else if (is_hopeless(rail, connection) ||
		 (on_tcp &&
		  (attempts->failures > RDMA_EAGER_TRIES || connection->error == -ENODEV)))
		pause = RETRY_LATER;
	attempts->next_at = connection->dialled_at + pause;
	/* After a loss, the address that worked gets another try. */
	if (attempts->failures > 1 || !rail->started)
		attempts->address = (attempts->address + 1) % rail->route->remote_count;

	if (rail->started && (is_hopeless(rail, connection) ||
			      (connection->error == -EXDEV &&
			       redial_outage(redial, rail->queue->loop->now) > MISMATCH_TIME)))
		log_unless_repeated("%s: cannot reconnect: %s", rail->route->name,
				    connection->cause.text);
	if (rail->started && on_tcp && attempts->failures > 1)
		client_explain_fallback(rail->queue->client, rail->route, connection->cause.text);
}

static void connection_changed(struct connection *connection)
{
	struct queue *queue = connection->queue;
	struct rail *rail = &queue->rails[connection->route - queue->client->routes];

	if (connection->state == CONNECTION_UP)
		rail->attempts[connection->kind].failures = 0;
	else
		note_failure(rail, connection);
	loop_set_timer(queue->loop, &queue->tick, 0);
}

static bool wants_tcp(const struct rail *rail)
{
	if (is_up(rail, LINK_RDMA))
		return false;
	if (has_failed(rail, LINK_RDMA) && !rail->started)
		return !was_refused(&rail->connections[LINK_RDMA]);
	if (!is_chosen(rail, LINK_RDMA) || rail->route->state == ROUTE_TCP)
		return true;
	return rail->started && rail->queue->loop->now - rail->without_rdma_since >= RDMA_GRACE;
}

static bool dial_if_due(struct rail *rail, enum link_kind kind)
{
	struct connection *connection = &rail->connections[kind];
	struct attempts *attempts = &rail->attempts[kind];
	struct redial *redial = &rail->route->redials[kind];
	uint64_t now = rail->queue->loop->now;

	if (!is_chosen(rail, kind))
		return false;
	if (connection->state == CONNECTION_DOWN && now >= attempts->next_at) {
		/* The first connect owes its caller a verdict, and waits for no turn. */
		if (rail->started && !redial_take_turn(redial, now, rail->route->remote_count))
			return !rail_connection(rail, 0) ||
			       redial_outage(redial, now) < SHORT_OUTAGE;
		connection_dial(connection, &rail->route->remote[attempts->address]);
	}
	return connection->state != CONNECTION_UP && attempts->next_at <= now + RETRY_SOON;
}

/* A connection that has outlived its route's outage shows that the route is fine. */
static void vouch_for_route(struct rail *rail, struct connection *connection)
{
	if (connection->outages != rail->route->outages &&
	    connection->link->received_at > rail->route->lost_at + LAST_WORDS_TIME)
		client_connection_up(rail->queue->client, rail->route, connection->kind,
				     &connection->instance, &connection->outages);
}

/* Until now, the route has had the state that the client began with. */
static void start_unattended(struct rail *rail)
{
	const struct connection *best = rail_connection(rail, 0);
	struct route *route = rail->route;
	enum route_state state = route->state;
	enum link_kind kind = (enum link_kind)state;

	rail->started = true;
	if (state < ROUTE_DOWN && (!best || best->kind > kind))
		client_connection_lost(rail->queue->client, route, kind, route->outages,
				       rail->connections[kind].cause.text);
}

bool rail_tick(struct rail *rail)
{
	struct connection *tcp = &rail->connections[LINK_TCP], *best;
	bool busy = false;

	/* Other rails are checked against the first, so they wait for it. */
	if (rail != rail->queue->rails && !rail->queue->client->instance_known)
		return false;
	for (enum link_kind kind = 0; kind < LINK_KINDS; kind++) {
		connection_tick(&rail->connections[kind]);
		busy |= !list_empty(&rail->connections[kind].in_flight);
		if (is_up(rail, kind))
			redial_heard(&rail->route->redials[kind],
				     rail->connections[kind].link->received_at);
	}
	if (rail->queue->unattended && !rail->started && rail_settled(rail))
		start_unattended(rail);
	if (is_up(rail, LINK_RDMA))
		rail->without_rdma_since = 0;
	else if (!rail->without_rdma_since)
		rail->without_rdma_since = rail->queue->loop->now;

	busy |= dial_if_due(rail, LINK_RDMA);
	if (wants_tcp(rail))
		busy |= dial_if_due(rail, LINK_TCP);
	else if (is_up(rail, LINK_RDMA) && list_empty(&tcp->in_flight) &&
		 !(is_up(rail, LINK_TCP) && tcp->carries_stream))
		connection_close(tcp);

	best = rail_connection(rail, 0);
	if (best)
		vouch_for_route(rail, best);
	return busy;
}

bool rail_settled(const struct rail *rail)
{
	if (is_up(rail, LINK_RDMA) || is_up(rail, LINK_TCP))
		return true;
	/* An earlier queue has waited for this one in vain. */
	if (rail != rail->queue->rails && rail->route->state == ROUTE_DOWN)
		return true;
	return was_refused(&rail->connections[LINK_RDMA]) ||
	       (has_failed(rail, LINK_RDMA) && has_failed(rail, LINK_TCP));
}

static const char *remedy(const struct connection *connection)
{
	if (was_refused(connection) || connection->error == -ENOMEM)
		return "";
	if (connection->kind == LINK_RDMA)
		return "; check 'rdma link' and that penstockd runs there, or use transport=tcp";
	return "; check that penstockd runs there, and the port";
}

int rail_verdict(struct rail *rail, struct failure *failure)
{
	const struct connection *rdma = &rail->connections[LINK_RDMA];
	const struct connection *last = was_refused(rdma) || !is_chosen(rail, LINK_TCP)
						? rdma
						: &rail->connections[LINK_TCP];
	enum route_state untried = ROUTE_UNTRIED;
	struct route *route = rail->route;

	rail->started = true;
	if (!is_up(rail, LINK_RDMA) && is_up(rail, LINK_TCP) && rdma->error)
		client_explain_fallback(rail->queue->client, route, rdma->cause.text);
	if (rail_connection(rail, 0))
		return 0;

	failure_set(failure, "cannot connect to %s port %u over %s: %s%s", route->name,
		    address_port(route->remote), link_kind_name(last->kind), last->cause.text,
		    remedy(last));
	if (rail == rail->queue->rails || was_refused(last))
		return last->error;
	if (atomic_compare_exchange_strong(&route->state, &untried, ROUTE_DOWN))
		log_line("%s; going on without this rail until it answers", failure->text);
	return 0;
}

void rail_init(struct rail *rail, struct queue *queue, struct route *route)
{
	*rail = (struct rail){ .queue = queue, .route = route };
	for (enum link_kind kind = 0; kind < LINK_KINDS; kind++)
		connection_init(&rail->connections[kind], queue, route, kind, connection_changed);
}

void rail_close(struct rail *rail)
{
	for (enum link_kind kind = 0; kind < LINK_KINDS; kind++)
		connection_close(&rail->connections[kind]);
}
