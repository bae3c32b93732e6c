/* Lends blocks within the depth, and so that no export can hold them all, and cuts them up. */
#include "client/cache/slots.h"

#include <errno.h>
#include <stdlib.h>

#include "client/cache/host.h"

#define LOAN_NUMBER(loan) ((uint32_t)((loan) >> 32))
#define LOAN_SLOTS(loan) ((uint32_t)(loan))

static void make_free(struct slots *slots, struct block *block)
{
	block->next_free = slots->free;
	slots->free = block;
	slots->free_count++;
}

int slots_init(struct slots *slots, struct client *client, const struct sizing *sizing,
	       struct failure *failure)
{
	if (sizing->unlimited_memory)
		log_line("memory is short here, so the buffers take %zu MiB, not %zu; memory= "
			 "overrides that",
			 sizing->memory / MIB, sizing->unlimited_memory / MIB);
	lock_init(&slots->lock, LOCK_SLOTS);
	slots->depth = sizing->depth;
	slots->count = sizing->memory / SLOT_SIZE;
	slots->pieces_per_block = sizing_reads_per_block(sizing);
	slots->all = calloc(slots->count, sizeof(*slots->all));
	if (!slots->all || shares_init(&slots->lent, slots->count) ||
	    shares_init(&slots->reads, slots->count) ||
	    host_create_arena(&slots->arena, sizing->memory, sizing->nodes))
		return fail(failure, -ENOMEM,
			    "cannot get %zu MiB of buffers; give a smaller memory= or depth=",
			    sizing->memory / MIB);
	for (unsigned i = slots->count; i--;) {
		slots->all[i].data = slots->arena.base + i * SLOT_SIZE;
		make_free(slots, &slots->all[i]);
	}
	slots->region = client_register(client, slots->arena.base, slots->arena.size, failure);
	return MIN(slots->region, 0);
}

void slots_destroy(struct slots *slots)
{
	arena_destroy(&slots->arena);
	shares_destroy(&slots->lent);
	shares_destroy(&slots->reads);
	free(slots->all);
}

static struct block *take_all(struct block *_Atomic *stack)
{
	return *stack ? atomic_exchange(stack, NULL) : NULL;
}

static void push(struct block *_Atomic *stack, struct block *block, struct block **next)
{
	*next = *stack;
	while (!atomic_compare_exchange_weak(stack, next, block))
		;
}

unsigned slots_count_free(struct slots *slots, uint64_t now)
{
	struct block *block, *next;

	assert(lock_held(&slots->lock));
	for (block = take_all(&slots->returned); block; block = next) {
		next = block->next_returned;
		shares_give_back(&slots->lent, block->lane, 1, now);
		if (block->in_depth)
			shares_give_back(&slots->reads, block->lane, 1, now);
		if (!--block->references)
			make_free(slots, block);
	}
	/* Those used last go first: they are still in the processor's cache. */
	for (block = take_all(&slots->released); block; block = next) {
		next = block->next_free;
		make_free(slots, block);
	}
	return slots->free_count;
}

static struct block *lend(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now)
{
	unsigned reserve = use == SLOT_AHEAD ? slots->count / 4 : 0;
	struct block *block;

	slots_count_free(slots, now);
	if (!shares_allow(&slots->lent, lane, 1) ||
	    (use != SLOT_CALL && !shares_within_depth(&slots->reads, lane, slots->depth, now)))
		return NULL;
	while (slots_count_free(slots, now) <= reserve) {
		if (!slots->reclaim(slots, use)) {
			slots->exhausted = true;
			return NULL;
		}
	}
	block = slots->free;
	slots->free = block->next_free;
	slots->free_count--;
	block->lane = lane;
	block->lent_at = now;
	block->in_depth = use != SLOT_CALL;
	block->references = 1;
	block->loan += (1ULL << 32) + 1;
	shares_take(&slots->lent, lane, 1, now);
	if (block->in_depth)
		shares_take(&slots->reads, lane, 1, now);
	return block;
}

static void count_read(struct slots *slots)
{
	unsigned in_flight = ++slots->in_flight, peak = slots->peak;

	while (in_flight > peak && !atomic_compare_exchange_weak(&slots->peak, &peak, in_flight))
		;
}

/* The block's loan counts it already. */
static struct slot *start_slot(struct slots *slots, struct slot *slot, struct block *block,
			       size_t offset, enum slot_use use)
{
	block->references++;
	slot->block = block;
	slot->data = block->data + offset;
	slot->use = use;
	slot->fill = NULL;
	atomic_store_explicit(&slot->references, 1, memory_order_relaxed);
	list_init(&slot->waiters);
	if (block->in_depth)
		count_read(slots);
	return slot;
}

struct slot *slots_take(struct slots *slots, enum slot_use use, uint64_t lane, uint64_t now)
{
	struct block *block = lend(slots, use, lane, now);

	return block ? start_slot(slots, &block->whole, block, 0, use) : NULL;
}

bool slots_plentiful(struct slots *slots, uint64_t now)
{
	return slots_count_free(slots, now) > slots->count / 2 &&
	       slots->reads.held <= slots->depth / 2;
}

static struct remnant *remnant_of(struct cutter *cutter, uint64_t lane)
{
	for (size_t i = 0; i < ARRAY_SIZE(cutter->remnants); i++) {
		if (cutter->remnants[i].lane == lane)
			return &cutter->remnants[i];
	}
	return NULL;
}

/* A remnant holds nothing, so that an idle worker keeps no block. Its loan may be over. */
static bool join_loan(const struct remnant *remnant)
{
	uint64_t loan = remnant->block->loan;

	while (LOAN_NUMBER(loan) == remnant->loan && LOAN_SLOTS(loan)) {
		if (atomic_compare_exchange_weak(&remnant->block->loan, &loan, loan + 1))
			return true;
	}
	return false;
}

bool slots_cut(struct slots *slots, struct cutter *cutter, struct slot *piece, uint64_t lane,
	       size_t length)
{
	struct remnant *remnant = remnant_of(cutter, lane);

	if (!remnant || !remnant->pieces_left || remnant->offset + length > SLOT_SIZE)
		return false;
	if (!join_loan(remnant)) {
		remnant->pieces_left = 0;
		return false;
	}
	start_slot(slots, piece, remnant->block, remnant->offset, SLOT_DEMANDED);
	remnant->offset += round_up(length, PIECE_UNIT);
	remnant->pieces_left--;
	return true;
}

bool slots_cut_new(struct slots *slots, struct cutter *cutter, struct slot *piece, uint64_t lane,
		   size_t length, uint64_t now)
{
	struct block *block = lend(slots, SLOT_DEMANDED, lane, now);
	struct remnant *remnant;

	if (!block)
		return false;
	start_slot(slots, piece, block, 0, SLOT_DEMANDED);
	if (!cutter || length > SLOT_SIZE / 2)
		return true;
	remnant = remnant_of(cutter, lane)
			  ?: &cutter->remnants[cutter->next++ % ARRAY_SIZE(cutter->remnants)];
	*remnant = (struct remnant){ block, lane, LOAN_NUMBER(block->loan),
				     round_up(length, PIECE_UNIT), slots->pieces_per_block - 1 };
	return true;
}

struct slot *slots_cut_behind(struct slots *slots, const struct slot *before, size_t its_length,
			      struct slot *piece)
{
	struct block *block = before->block;

	block->loan++;
	return start_slot(slots, piece, block,
			  before->data - block->data + round_up(its_length, PIECE_UNIT),
			  SLOT_DEMANDED);
}

bool slot_return(struct slots *slots, struct slot *slot)
{
	struct block *block = slot->block;

	if (block->in_depth)
		slots->in_flight--;
	if (LOAN_SLOTS(--block->loan))
		return false;
	push(&slots->returned, block, &block->next_returned);
	return true;
}

void slot_release(struct slots *slots, struct slot *slot)
{
	struct block *block = slot->block;

	if (!--slot->references && !--block->references)
		push(&slots->released, block, &block->next_free);
}
