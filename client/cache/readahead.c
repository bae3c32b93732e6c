/*
 * A window grows while its reader waits, and shrinks when it is long left unused. It stays within
 * what fills the way to the server, since more only queues at the drive and falls out of the
 * processors' caches, and it narrows while it delays the small reads of its export.
 */
#include "client/cache/readahead.h"

#include "proto/base/clock.h"
#include "proto/wire.h"

/* Two neighbouring reads happen by chance, unless they open the file. */
#define READS_TO_PROVE 3
#define FIRST_WINDOW (32 * KIB)
/* Up to here the window grows even if nobody waits, because small pieces are inefficient. */
#define EFFICIENT_WINDOW (2 * WIRE_BLOCK_SIZE)
/* A run that stops wastes at most this many times what it has read. */
#define WINDOW_PER_BYTE 4
#define FALSE_START_MAX (8 * MIB)
#define PRESUMED_WINDOW (4 * MIB)
/* A window is too large if for this many of its lengths, half of it would have done with ease. */
#define CALM_WINDOWS 8

/* Above one, so that a way which is not yet full gets asked for more. */
#define HEADROOM 2
/* Drives finish in bursts. */
#define SHARED_MINIMUM (8 * MIB)
/* One lucky block makes a way look short, so no run is held below this rate. */
#define KEPT_PER_MILLISECOND (2 * MIB)
#define FADING_BLOCKS 64

#define TOLERATED_SLOWDOWN 2
#define RESIGNATION_READS 128
/* The delay may have other causes, so a run keeps this for each millisecond of its way. */
#define NARROWEST (512 * KIB)
#define WIDEST (64 * MIB)
/* A small reader that pauses for longer than this is not waiting on us much. */
#define NARROWING_LIFE (10 * MILLISECOND)

static bool continues(const struct run *run, uint64_t offset, uint64_t size)
{
	uint64_t distance = offset > run->next ? offset - run->next : run->next - offset;

	if (!distance)
		return true;
	if (run->window)
		return distance <= MIN(readahead_tolerance(size), run->window) &&
		       offset + size != run->next; /* the same bytes again are no progress */
	/* The first two reads may have overtaken each other. */
	return run->reads == 1 && offset + size == run->start;
}

static void note_end(struct readahead *readahead, struct run *run)
{
	if (!run->window || run->bytes > FALSE_START_MAX || run->ended)
		return;
	readahead->false_start = MAX(readahead->false_start, run->bytes);
	run->ended = true;
}

/* Runs that have stood still for all the life of @young have probably ended. One may be a header.
 */
static void note_ends(struct readahead *readahead, const struct run *young)
{
	struct run *last = NULL;

	for (struct run *run = readahead->runs; run < readahead->runs + readahead->count; run++) {
		if (!run->window || run->used > young->began)
			continue;
		if (last) {
			note_end(readahead, last);
			note_end(readahead, run);
		}
		last = run;
	}
}

static unsigned start_run(struct readahead *readahead, uint64_t offset)
{
	struct run *runs = readahead->runs;
	unsigned index = 0;

	if (readahead->count < READAHEAD_RUNS) {
		index = readahead->count++;
	} else {
		for (unsigned i = 1; i < READAHEAD_RUNS; i++)
			index = runs[i].used < runs[index].used ? i : index;
		note_end(readahead, &runs[index]);
	}
	runs[index] = (struct run){ .start = offset, .began = readahead->reads };
	return index;
}

void readahead_presume(struct readahead *readahead, uint64_t limit)
{
	readahead->runs[start_run(readahead, 0)].window = MIN(PRESUMED_WINDOW, limit);
}

bool readahead_as_presumed(const struct readahead *readahead, uint64_t file_size)
{
	for (unsigned i = 0; i < readahead->count; i++) {
		const struct run *run = &readahead->runs[i];

		if (!run->start && run->bytes >= MIN(PRESUMED_WINDOW, file_size))
			return true;
	}
	return false;
}

static int find_run(const struct readahead *readahead, uint64_t offset, uint64_t size)
{
	int found = -1;

	if (readahead->count && readahead->runs[readahead->latest].next == offset)
		return (int)readahead->latest;
	for (unsigned i = 0; i < readahead->count; i++) {
		const struct run *run = &readahead->runs[i];

		if (run->next == offset && run->window)
			return (int)i;
		if (continues(run, offset, size) &&
		    (found < 0 || run->window > readahead->runs[found].window))
			found = (int)i;
	}
	return found;
}

unsigned readahead_observe(struct readahead *readahead, uint64_t offset, uint64_t size, bool *fresh)
{
	int found = find_run(readahead, offset, size);
	struct run *run;

	*fresh = found < 0;
	readahead->latest = *fresh ? start_run(readahead, offset) : (unsigned)found;
	run = &readahead->runs[readahead->latest];
	if (run->ended) /* it had only paused */
		readahead->false_start = 0;
	run->start = MIN(run->start, offset);
	run->next = MAX(run->next, offset + size);
	run->bytes += size;
	run->reads++;
	run->used = ++readahead->reads;
	return readahead->latest;
}

void readahead_adapt(struct readahead *readahead, unsigned index, uint64_t size, uint64_t ready_to,
		     uint64_t limit)
{
	struct run *run = &readahead->runs[index];
	uint64_t window = run->window;
	bool waited = !ready_to, calm = ready_to >= run->next + window * 2 / 3;

	if (run->reads < READS_TO_PROVE - !run->start)
		return;
	if (!window)
		note_ends(readahead, run);
	if (!window && run->bytes <= readahead->false_start)
		return;
	if (run->bytes > 2 * FALSE_START_MAX)
		readahead->false_start = 0;

	run->calm_bytes = calm ? run->calm_bytes + size : 0;
	if (!window) {
		window = MAX(2 * size, FIRST_WINDOW);
	} else if (waited || window < EFFICIENT_WINDOW) {
		window = MAX(window, MIN(2 * window, WINDOW_PER_BYTE * run->bytes));
	} else if (run->calm_bytes > CALM_WINDOWS * window) {
		/* Data that waits long for its reader has left the processor's cache by then. */
		window = MAX(window / 2, EFFICIENT_WINDOW);
		run->calm_bytes = 0;
	}
	run->window = MIN(window, limit);
}

static void widen(struct extremes *extremes, uint64_t low, uint64_t high)
{
	extremes->least = MIN(extremes->least ?: low, low);
	extremes->most = MAX(extremes->most - extremes->most / FADING_BLOCKS, MIN(high, SECOND));
}

/* Little's law gives the rate; the rate and the quickest round trip give what the way holds. */
void readahead_note_block(struct timing *timing, uint64_t ahead, struct latency latency,
			  uint64_t now)
{
	uint64_t pause = MIN(latency.whole, now - MIN(now, timing->landed_at));

	if (!latency.whole)
		return;
	timing->landed_at = now;
	widen(&timing->whole, latency.whole, latency.whole);
	widen(&timing->way, latency.unqueued, MAX(latency.unqueued, pause));
	timing->useful = (uint64_t)((double)(HEADROOM * ahead) * (double)timing->whole.least /
				    (double)latency.whole);
}

static struct narrowing *narrowing_of(struct window_bounds *bounds, uint64_t lane)
{
	return &bounds->narrowings[lane % ARRAY_SIZE(bounds->narrowings)];
}

static uint64_t narrowed_to(const struct narrowing *narrowing, uint64_t lane, uint64_t time)
{
	return lane == narrowing->lane && time < narrowing->until ? narrowing->window : WIDEST;
}

void readahead_note_small_read(struct window_bounds *bounds, struct timing *timing, uint64_t lane,
			       struct latency latency, uint64_t now)
{
	struct narrowing *narrowing = narrowing_of(bounds, lane);
	uint64_t window = narrowed_to(narrowing, lane, now - latency.whole);

	/* Beside a run that was there first, no read would ever show what is usual. */
	timing->usual_small_read = MIN(timing->usual_small_read ?: latency.unqueued, latency.whole);
	if (latency.whole <= TOLERATED_SLOWDOWN * timing->usual_small_read)
		window = MIN(window + window / 8, WIDEST);
	else if (window > NARROWEST)
		window = MAX(window / 2, NARROWEST);
	else /* runs are not the cause, or one read was lucky */
		timing->usual_small_read += timing->usual_small_read / RESIGNATION_READS;
	counter_set(&narrowing->lane, lane);
	counter_set(&narrowing->window, window);
	counter_set(&narrowing->until, now + NARROWING_LIFE + latency.whole);
}

uint64_t readahead_limit(struct window_bounds *bounds, const struct timing *timing, uint64_t lane,
			 unsigned runs, bool plan, uint64_t now)
{
	const struct extremes *covered = plan ? &timing->whole : &timing->way;
	uint64_t narrowed = narrowed_to(narrowing_of(bounds, lane), lane, now);
	uint64_t limit =
		MAX(MAX(timing->useful, covered->most * KEPT_PER_MILLISECOND / MILLISECOND),
		    MAX(SHARED_MINIMUM / MAX(runs, 1), EFFICIENT_WINDOW));

	if (narrowed < WIDEST && timing->whole.least)
		limit = MIN(limit, MAX(narrowed, covered->least * NARROWEST / MILLISECOND));
	return bounds->self_tuning ? MIN(limit, bounds->largest) : bounds->largest;
}

uint32_t readahead_pace(struct window_bounds *bounds, uint64_t limit, uint64_t size)
{
	return bounds->self_tuning && limit < 2 * size ? power_of_two_within(limit / 2) : 0;
}

uint64_t readahead_frontier(const struct readahead *readahead, unsigned index)
{
	uint64_t next = readahead->runs[index].next, frontier = UINT64_MAX;

	for (unsigned i = 0; i < readahead->count; i++) {
		const struct run *other = &readahead->runs[i];

		if (other->window && other->start >= next)
			frontier = MIN(frontier, other->start);
	}
	return frontier;
}

static uint64_t piece_size(const struct run *run)
{
	return MIN(power_of_two_within(run->window / 2), WIRE_BLOCK_SIZE);
}

uint64_t readahead_next_boundary(const struct run *run)
{
	return round_up(run->next + 1, piece_size(run));
}

uint64_t readahead_piece(const struct run *run, uint64_t fetched_to, uint64_t file_size)
{
	uint64_t end;

	if (run->window < 2 || fetched_to >= file_size)
		return 0;
	end = MIN(round_up(fetched_to + 1, piece_size(run)), file_size);
	return end <= run->next + run->window ? end - fetched_to : 0;
}
