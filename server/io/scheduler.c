/* Start-time fair queueing over flows. A flow is what one client wants from one lane. */
#include "server/io/scheduler.h"

#include <errno.h>
#include <stdlib.h>

/* A request costs about as much as moving this many bytes, however small it is. */
#define SMALL_READ (32 * KIB)

struct flow {
	struct list entry;
	struct account *account;
	uint64_t lane;
	struct list demanded, ahead;
	unsigned passes; /* of the first in `ahead` */
};

int scheduler_init(struct scheduler *scheduler, unsigned slots)
{
	*scheduler = (struct scheduler){};
	list_init(&scheduler->accounts);
	return shares_init(&scheduler->slots, slots);
}

void scheduler_destroy(struct scheduler *scheduler)
{
	shares_destroy(&scheduler->slots);
}

void account_init(struct account *account)
{
	*account = (struct account){};
	list_init(&account->flows);
}

static struct flow *flow_for(struct scheduler *scheduler, const struct ticket *ticket)
{
	struct flow *fresh;

	list_for_each(flow, &ticket->account->flows, struct flow, entry) {
		if (flow->lane == ticket->lane)
			return flow;
	}
	fresh = malloc(sizeof(*fresh));
	if (!fresh)
		return NULL;
	*fresh = (struct flow){ .account = ticket->account, .lane = ticket->lane };
	list_init(&fresh->demanded);
	list_init(&fresh->ahead);
	if (list_empty(&ticket->account->flows))
		list_append(&scheduler->accounts, &ticket->account->entry);
	list_append(&ticket->account->flows, &fresh->entry);
	return fresh;
}

static bool is_small(const struct ticket *ticket)
{
	return !ticket->ahead && ticket->size <= SMALL_READ;
}

static void pass_read_ahead(struct account *account)
{
	list_for_each(flow, &account->flows, struct flow, entry) {
		struct ticket *first = list_first(&flow->ahead, struct ticket, entry);

		if (!first || ++flow->passes < PASSES_MAX)
			continue;
		flow->passes = 0;
		first->ahead = false;
		account->demanded++;
		list_move_last(&flow->demanded, &first->entry);
	}
}

int scheduler_submit(struct scheduler *scheduler, struct ticket *ticket, uint64_t now)
{
	ticket->flow = flow_for(scheduler, ticket);
	if (!ticket->flow)
		return -ENOMEM;
	list_append(ticket->ahead ? &ticket->flow->ahead : &ticket->flow->demanded, &ticket->entry);
	ticket->account->demanded += !ticket->ahead;
	if (!ticket->ahead)
		pass_read_ahead(ticket->account);
	if (is_small(ticket))
		courtesy_note_small_read(&scheduler->courtesy, ticket->lane, ticket->account, now);
	return 0;
}

void scheduler_withdraw(struct ticket *ticket)
{
	struct flow *flow = ticket->flow;

	list_remove(&ticket->entry);
	ticket->flow = NULL;
	ticket->account->demanded -= !ticket->ahead;
	if (list_empty(&flow->demanded) && list_empty(&flow->ahead)) {
		list_remove(&flow->entry);
		free(flow);
	}
	if (list_empty(&ticket->account->flows))
		list_remove(&ticket->account->entry);
}

static struct ticket *first_ticket(const struct flow *flow)
{
	return list_first(&flow->demanded, struct ticket, entry)
		       ?: list_first(&flow->ahead, struct ticket, entry);
}

static bool is_demanded(const struct flow *flow)
{
	return !list_empty(&flow->demanded);
}

/* Whether a flow of @account that is @demanded, or is not, would go before @other. */
static bool goes_before(const struct account *account, bool demanded, const struct flow *other)
{
	if (!other)
		return true;
	if (account->served != other->account->served)
		return account->served < other->account->served;
	return demanded && !is_demanded(other);
}

/* No client answers for the @hung slots of dead drives, or it would lose its other drives too. */
static unsigned held_by(const struct account *account, unsigned hung)
{
	return account->held - MIN(account->held, hung);
}

/* How many of a client's @held slots can be of @lane. */
static unsigned held_of_lane(const struct shares *slots, uint64_t lane, unsigned held)
{
	for (unsigned i = 0; i < slots->holder_count; i++) {
		if (slots->holders[i].key == lane)
			return MIN(held, slots->holders[i].held);
	}
	return 0;
}

static bool may_go(struct scheduler *scheduler, const struct flow *flow, unsigned hung)
{
	const struct account *account = flow->account;
	const struct shares *slots = &scheduler->slots;
	unsigned held = held_by(account, hung);

	if (!share_allows(held, 1, slots->capacity - slots->held))
		return false;
	if (first_ticket(flow)->size == MIB &&
	    !courtesy_allows(&scheduler->courtesy, flow->lane, account,
			     held_of_lane(slots, flow->lane, held), scheduler->now))
		return false;
	return shares_allow(slots, flow->lane, 1);
}

struct ticket *scheduler_next(struct scheduler *scheduler, uint64_t now)
{
	struct flow *best = NULL;
	struct ticket *ticket;
	unsigned hung;

	scheduler->now = now;
	if (scheduler->slots.held == scheduler->slots.capacity)
		return NULL;
	hung = shares_hung(&scheduler->slots, now);
	list_for_each(account, &scheduler->accounts, struct account, entry) {
		list_for_each(flow, &account->flows, struct flow, entry) {
			/* Or the cost of a read would grow with clients times exports. */
			if (account->congested || !goes_before(account, account->demanded, best))
				break;
			if (goes_before(account, is_demanded(flow), best) &&
			    may_go(scheduler, flow, hung))
				best = flow;
		}
	}
	if (!best)
		return NULL;

	ticket = first_ticket(best);
	if (ticket->ahead)
		best->passes = 0;
	list_move_last(&best->account->flows, &best->entry);
	list_move_last(&scheduler->accounts, &best->account->entry);
	scheduler_withdraw(ticket);
	/* A client that was idle goes first, but has saved nothing up. */
	scheduler->clock = MAX(scheduler->clock, ticket->account->served);
	ticket->account->served = scheduler->clock + MAX(ticket->size, SMALL_READ);
	ticket->account->held++;
	shares_take(&scheduler->slots, ticket->lane, 1, now);
	if (ticket->size == MIB)
		courtesy_note_block(&scheduler->courtesy, ticket->lane,
				    held_of_lane(&scheduler->slots, ticket->lane,
						 held_by(ticket->account, hung)),
				    now);
	return ticket;
}

void scheduler_release(struct scheduler *scheduler, struct ticket *ticket)
{
	if (is_small(ticket))
		courtesy_note_answer(&scheduler->courtesy, ticket->lane);
	ticket->account->held--;
	shares_give_back(&scheduler->slots, ticket->lane, 1, scheduler->now);
}
