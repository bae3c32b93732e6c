/*
 * No wake-up is lost, because each side writes before it looks. One who returns a block or joins a
 * line does that first and then reads the flags; serve() raises the flags and then looks for both.
 */
#include "client/cache/claims.h"

void claims_init(struct claims *claims, struct slots *slots)
{
	claims->slots = slots;
	list_init(&claims->firsts);
}

static size_t place_of(const struct claims *claims, uint64_t lane)
{
	return lane % ARRAY_SIZE(claims->lined_lanes);
}

/* Never 0, which is an empty place. The place itself tells the lowest bit. */
static uint64_t mark_of(uint64_t lane)
{
	return lane | 1;
}

bool claims_have_line(const struct claims *claims, uint64_t lane)
{
	return claims->lined_lanes[place_of(claims, lane)] == mark_of(lane);
}

static void hope(struct borrower *borrower)
{
	borrower->claims->hopeful_until = borrower->loop->now + SHARE_STALL_TIME;
}

static bool is_hopeful(const struct borrower *borrower)
{
	return borrower->loop->now < borrower->claims->hopeful_until;
}

static bool join_party(const struct slots *slots, struct claim *leader, struct claim *claim)
{
	if (!leader->piece || !claim->piece || leader->party_size >= slots->pieces_per_block ||
	    leader->party_bytes + claim->party_bytes > SLOT_SIZE)
		return false;
	leader->party_bytes += claim->party_bytes;
	leader->party_size++;
	list_append(&leader->companions, &claim->entry);
	return true;
}

static void join_line(struct borrower *borrower, struct claim *claim)
{
	struct claims *claims = borrower->claims;

	list_for_each(first, &claims->firsts, struct claim, entry) {
		if (first->lane == claim->lane) {
			struct claim *last = list_last(&first->followers, struct claim, entry);

			if (!join_party(claims->slots, last ?: first, claim))
				list_append(&first->followers, &claim->entry);
			return;
		}
	}
	list_append(&claims->firsts, &claim->entry);
	claims->lined_lanes[place_of(claims, claim->lane)] = mark_of(claim->lane);
	hope(borrower);
}

static void admit_arrivals(struct borrower *borrower)
{
	struct claims *claims = borrower->claims;
	struct claim *newest = claims->arrivals ? atomic_exchange(&claims->arrivals, NULL) : NULL;
	struct claim *claim;
	struct list in_order;

	list_init(&in_order);
	for (claim = newest; claim; claim = claim->next_arrival)
		list_prepend(&in_order, &claim->entry);
	while ((claim = list_pop(&in_order, struct claim, entry))) {
		if (*claim->abandoned) /* its sweep may be over */
			list_append(&borrower->granted, &claim->entry);
		else
			join_line(borrower, claim);
	}
}

/* The rest of its line goes behind the other lines. */
static void leave_line(struct claims *claims, struct claim *first)
{
	struct claim *next = list_pop(&first->followers, struct claim, entry);

	if (next) {
		list_splice(&next->followers, &first->followers);
		list_append(&claims->firsts, &next->entry);
	} else if (claims_have_line(claims, first->lane)) {
		claims->lined_lanes[place_of(claims, first->lane)] = 0;
	}
}

static bool cut(struct borrower *borrower, struct claim *claim)
{
	if (claim->piece && slots_cut(borrower->claims->slots, &borrower->cutter, claim->piece,
				      claim->lane, claim->length))
		claim->slot = claim->piece;
	return claim->slot;
}

static bool take(struct borrower *borrower, struct claim *claim)
{
	struct slots *slots = borrower->claims->slots;
	uint64_t now = borrower->loop->now;

	if (!claim->piece)
		claim->slot = slots_take(slots, claim->use, claim->lane, now);
	else if (claim->party_size > 1)
		claim->slot =
			slots_cut_new(slots, NULL, claim->piece, claim->lane, claim->length, now)
				? claim->piece
				: NULL;
	else if (cut(borrower, claim) || slots_cut_new(slots, &borrower->cutter, claim->piece,
						       claim->lane, claim->length, now))
		claim->slot = claim->piece;
	return claim->slot;
}

static void serve_lines(struct borrower *borrower)
{
	struct claims *claims = borrower->claims;
	struct claim *first;
	struct list refused;

	list_init(&refused);
	while ((first = list_pop(&claims->firsts, struct claim, entry))) {
		if (*first->abandoned || take(borrower, first)) {
			leave_line(claims, first);
			list_append(&borrower->granted, &first->entry);
		} else {
			list_append(&refused, &first->entry);
		}
	}
	list_splice(&claims->firsts, &refused);
}

static void serve(struct borrower *borrower)
{
	struct claims *claims = borrower->claims;
	const struct list *granted_before = borrower->granted.previous;

	claims->due = false;
	claims->waiting = claims->starved = true;
	claims->slots->exhausted = false;
	do {
		admit_arrivals(borrower);
		serve_lines(borrower);
	} while (claims->arrivals); /* they may have seen a line that has just ended */
	claims->waiting = !list_empty(&claims->firsts);
	claims->starved = claims->slots->exhausted;
	if (borrower->granted.previous != granted_before) {
		hope(borrower);
		loop_defer(borrower->loop, &borrower->grant);
	}
}

void borrower_lock(struct borrower *borrower)
{
	struct claims *claims = borrower->claims;

	lock_take(&claims->slots->lock);
	if (claims->waiting || claims->due)
		serve(borrower);
}

static bool serving_may_help(const struct borrower *borrower)
{
	return borrower->claims->due || (borrower->claims->starved && is_hopeful(borrower));
}

/* Before the leader's slot is used, so that the loan of its block cannot end. */
static void part_company(struct borrower *borrower, struct claim *leader)
{
	const struct claim *before = leader;
	struct list *rest = borrower->granted.next;
	struct claim *claim;

	while ((claim = list_pop(&leader->companions, struct claim, entry))) {
		if (!leader->slot && !*claim->abandoned) {
			claim_wait(borrower, claim);
			continue;
		}
		if (leader->slot) {
			claim->slot = slots_cut_behind(borrower->claims->slots, before->slot,
						       before->length, claim->piece);
			before = claim;
		}
		list_append(rest, &claim->entry);
	}
}

static void grant(struct task *task)
{
	struct borrower *borrower = container_of(task, struct borrower, grant);
	struct claim *claim;

	if (serving_may_help(borrower)) {
		borrower_lock(borrower);
		lock_drop(&borrower->claims->slots->lock);
	}
	task_cancel(task); /* serving has asked for what follows */
	while ((claim = list_pop(&borrower->granted, struct claim, entry))) {
		part_company(borrower, claim);
		claim->granted(claim, borrower);
	}
}

void borrower_init(struct borrower *borrower, struct claims *claims, struct loop *loop)
{
	*borrower = (struct borrower){ claims, loop };
	list_init(&borrower->granted);
	task_init(&borrower->grant, grant);
}

void borrower_attend(struct borrower *borrower)
{
	if (serving_may_help(borrower))
		loop_defer(borrower->loop, &borrower->grant);
}

bool claim_try(struct borrower *borrower, struct claim *claim)
{
	if (cut(borrower, claim) || claims_have_line(borrower->claims, claim->lane))
		return claim->slot;
	borrower_lock(borrower);
	take(borrower, claim);
	lock_drop(&borrower->claims->slots->lock);
	return claim->slot;
}

void claim_wait(struct borrower *borrower, struct claim *claim)
{
	struct claims *claims = borrower->claims;
	uint64_t lane = claim->lane;

	list_init(&claim->followers);
	list_init(&claim->companions);
	claim->party_bytes = round_up(claim->length, PIECE_UNIT);
	claim->party_size = 1;
	claim->next_arrival = claims->arrivals;
	while (!atomic_compare_exchange_weak(&claims->arrivals, &claim->next_arrival, claim))
		;
	if (!claims_have_line(claims, lane))
		claims->due = true;
	borrower_attend(borrower);
}

void borrower_return(struct borrower *borrower, struct slot *slot)
{
	struct claims *claims = borrower->claims;

	if (!slot_return(claims->slots, slot) || !claims->waiting)
		return;
	if (slot->block->lent_at + SHARE_STALL_TIME <= borrower->loop->now)
		hope(borrower);
	if (is_hopeful(borrower))
		claims->due = true;
}

static void take_abandoned(struct borrower *borrower, struct list *list)
{
	list_for_each_safe(claim, list, struct claim, entry) {
		if (*claim->abandoned)
			list_move_last(&borrower->granted, &claim->entry);
	}
}

static void search_lines(struct borrower *borrower)
{
	list_for_each(first, &borrower->claims->firsts, struct claim, entry) {
		take_abandoned(borrower, &first->companions);
		take_abandoned(borrower, &first->followers);
		list_for_each(leader, &first->followers, struct claim, entry)
			take_abandoned(borrower, &leader->companions);
	}
}

void borrower_sweep(struct borrower *borrower, uint64_t abandoned_count)
{
	struct claims *claims = borrower->claims;

	if (!claims->waiting && !claims->due)
		return;
	borrower_lock(borrower);
	if (claims->swept != abandoned_count)
		search_lines(borrower);
	claims->swept = abandoned_count;
	lock_drop(&claims->slots->lock);
	grant(&borrower->grant);
}
