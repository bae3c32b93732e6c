/*
 * The usual step shrinks a little with each trail that takes it, and grows with each that needs
 * another. So it settles where about four trails in five need no second round trip.
 */
#include "client/cache/trail.h"

#include <unistd.h>

#include "proto/wire.h"

#define PAGE ((uint64_t)getpagesize())
/* The kernel sends no more than this where it does not read ahead. */
#define FAULT_MAX (2 * PAGE)
#define NEAR (4 * PAGE)
/* From this many steps on it is a run, and no record. */
#define RUN_STEPS 3
#define SHRINKING 48
#define GROWTH 8

static uint64_t length_of(struct span span)
{
	return span.to - span.from;
}

static bool goes_on(const struct trail *trail, struct span miss, enum direction direction)
{
	uint64_t reach = MAX(NEAR, trail->steps[direction] > 1 ? trail->step[direction] : 0);

	if (!trail->used)
		return false;
	if (direction == UP)
		return miss.to > trail->taken.to && miss.from <= trail->goal.to + reach &&
		       miss.from >= trail->taken.from;
	return miss.from < trail->taken.from && miss.to + reach >= trail->goal.from &&
	       miss.to <= trail->taken.to;
}

/* Of those that @miss continues in @direction, the one that was used last. */
static struct trail *find(struct trails *trails, struct span miss, enum direction direction)
{
	struct trail *found = &trails->all[trails->latest];

	if (goes_on(found, miss, direction))
		return found;
	found = NULL;
	for (struct trail *trail = trails->all; trail < trails->all + TRAILS; trail++) {
		if (goes_on(trail, miss, direction) && (!found || trail->used > found->used))
			found = trail;
	}
	return found;
}

/* A trail that @miss lies within has been evicted, and must not hold others back. */
static struct trail *begin(struct trails *trails, struct span miss)
{
	struct trail *oldest = trails->all;

	for (struct trail *trail = trails->all; trail < trails->all + TRAILS; trail++) {
		if (trail->taken.from <= miss.from && miss.to <= trail->taken.to)
			*trail = (struct trail){};
		oldest = trail->used < oldest->used ? trail : oldest;
	}
	*oldest = (struct trail){ { miss.from, miss.from }, { miss.from, miss.from } };
	return oldest;
}

static uint64_t next_step(struct trail *trail, struct usual_step *usual, unsigned steps)
{
	uint64_t length = length_of(trail->taken) + trail->below, step = usual->length;

	if (!steps) {
		usual->length -= MIN(step, step * (4 + usual->streak) / 4 / SHRINKING);
		usual->streak = MIN(usual->streak + 1, SHRINKING);
		/* One long trail does not make a habit. */
		trail->teaches_up_to = 4 * step + 2 * NEAR;
		return round_down(step, PAGE);
	}
	usual->streak = 0;
	step += MAX(step / GROWTH + PAGE / 2, (length - MIN(length, step)) / 4);
	usual->length = MAX(usual->length, MIN(step, trail->teaches_up_to));
	return round_up(steps < RUN_STEPS ? length * steps / 2 : 3 * length, PAGE);
}

/* It stops at the next trail, whose bytes have been fetched. Returns that, if it lies below. */
static const struct trail *aim(struct trails *trails, struct trail *trail, struct span from,
			       enum direction direction)
{
	struct span goal = { from.from -
				     (direction == DOWN ? MIN(from.from, trail->step[DOWN]) : 0),
			     from.to + (direction == UP ? trail->step[UP] : 0) };
	const struct trail *met = NULL;

	for (struct trail *other = trails->all; other < trails->all + TRAILS; other++) {
		if (other == trail || !other->used)
			continue;
		if (other->goal.from >= from.to) {
			goal.to = MIN(goal.to, other->goal.from);
		} else if (other->goal.to <= from.from && other->goal.to >= goal.from) {
			goal.from = other->goal.to;
			met = other;
		}
	}
	trail->goal =
		(struct span){ MIN(trail->goal.from, goal.from), MAX(trail->goal.to, goal.to) };
	trails->wanting |= 1ULL << (trail - trails->all);
	return direction == DOWN ? met : NULL;
}

/* Pieces that are each copied backward, one above the other, are a run upward. */
static void join(struct trails *trails, struct trail *trail, const struct trail *met,
		 uint64_t limit)
{
	if (!met || trail->below)
		return;
	trail->below = met->below + length_of(met->goal);
	if (!met->below)
		return;
	trail->steps[UP] = RUN_STEPS + 1;
	trail->step[UP] = MIN(round_up(trail->below + length_of(trail->goal), PAGE), limit);
	aim(trails, trail, trail->taken, UP);
}

static void take(struct trail *trail, struct span span)
{
	trail->taken =
		(struct span){ MIN(trail->taken.from, span.from), MAX(trail->taken.to, span.to) };
	trail->goal =
		(struct span){ MIN(trail->goal.from, span.from), MAX(trail->goal.to, span.to) };
}

static bool is_wanted(const struct trail *trail, struct span miss)
{
	return trail->goal.from <= miss.from && miss.to <= trail->goal.to;
}

enum trail_news trails_observe(struct trails *trails, struct span miss, uint64_t limit)
{
	struct trail *up = find(trails, miss, UP), *down = up ? NULL : find(trails, miss, DOWN);
	struct trail *trail = up ?: down ?: begin(trails, miss);
	enum direction direction = down ? DOWN : UP;
	struct usual_step *usual = &trails->usual[direction];
	uint64_t step;

	trail->used = ++trails->misses;
	trails->latest = trail - trails->all;
	if (is_wanted(trail, miss)) /* it has had to wait for a slot */
		return TRAIL_WENT_ON;
	if (!down && length_of(miss) > FAULT_MAX && !(trail->below && trail->step[UP])) {
		bool was_stream = trail->is_stream;

		take(trail, miss);
		trail->is_stream = up;
		return was_stream ? TRAIL_IS_STREAM : up ? TRAIL_BECAME_STREAM : TRAIL_BEGUN;
	}
	step = next_step(trail, usual, trail->steps[direction]++);
	trail->step[direction] = MIN(step, limit);
	usual->length = MIN(usual->length, limit);
	if (trail->step[direction])
		join(trails, trail, aim(trails, trail, miss, direction), limit);
	else
		take(trail, miss);
	return up || down ? TRAIL_WENT_ON : TRAIL_BEGUN;
}

void trails_keep_ahead(struct trails *trails, struct span miss)
{
	for (struct trail *trail = trails->all; trail < trails->all + TRAILS; trail++) {
		enum direction direction =
			miss.from - trail->goal.from < trail->goal.to - miss.to ? DOWN : UP;

		if (is_wanted(trail, miss) && trail->steps[direction] > RUN_STEPS) {
			trail->used = ++trails->misses;
			aim(trails, trail, miss, direction);
			return;
		}
	}
}

bool trails_cover_miss(const struct trails *trails)
{
	const struct trail *trail = &trails->all[trails->latest];

	return length_of(trail->goal) > length_of(trail->taken);
}

static unsigned first_wanting(const struct trails *trails)
{
	return trails->wanting >> trails->latest & 1 ? trails->latest
						     : (unsigned)__builtin_ctzll(trails->wanting);
}

/* A record comes in one piece, and a run in the blocks that the server can share. */
static struct span next_piece(const struct trail *trail, uint64_t size)
{
	struct span above = { trail->taken.to, MIN(trail->goal.to, size) };
	struct span below = { trail->goal.from, trail->taken.from };

	if (length_of(below) > WIRE_BLOCK_SIZE)
		below.from = round_down(below.to - 1, WIRE_BLOCK_SIZE);
	if (length_of(below) || above.from >= above.to)
		return below;
	if (length_of(above) > WIRE_BLOCK_SIZE)
		above.to = round_up(above.from + 1, WIRE_BLOCK_SIZE);
	return above;
}

bool trails_peek(struct trails *trails, uint64_t size, struct span *piece)
{
	for (; trails->wanting; trails->wanting &= ~(1ULL << first_wanting(trails))) {
		*piece = next_piece(&trails->all[first_wanting(trails)], size);
		if (length_of(*piece))
			return true;
	}
	return false;
}

void trails_advance(struct trails *trails, struct span piece)
{
	take(&trails->all[first_wanting(trails)], piece);
}
