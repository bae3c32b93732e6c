/* Shows each read to the plan or to the runs, and starts what they want fetched beside it. */
#include "client/cache/reader.h"

#include <stdlib.h>

/* While a run's bulk reads wait, the server or the wire sets its speed: spinning is waste. */
#define BULK_READ (128 * KIB)
#define BULK_WAIT_MEMORY (2 * MILLISECOND)

/* Fills the window of a run, but not past @end. */
static void fetch_ahead(struct fetcher *fetcher, struct cache_file *file, struct reader *reader,
			unsigned index, uint64_t end)
{
	struct window *window = &reader->windows[index];

	for (struct slot *slot = prefetch_fill(&fetcher->borrower, window,
					       &reader->policy.runs[index], file->label.lane, end);
	     slot; slot = list_after(&window->slots, slot, entry))
		cache_file_fetch(fetcher, file, slot, 0);
}

/* NULL if the readers have used up their memory: then nothing is fetched ahead. */
static struct reader *create_reader(struct cache *cache, struct cache_file *file, bool presumed)
{
	uint64_t limit = cache->readers_limit ?: UINT64_MAX;
	struct reader *reader = cache->readers_size < limit ? calloc(1, sizeof(*reader)) : NULL;

	cache->readers_size += reader ? sizeof(*reader) : 0;
	if (reader && presumed) {
		readahead_presume(&reader->policy, cache->bounds.largest);
		prefetch_clear(cache, &reader->windows[0], &file->lock);
	}
	return reader;
}

static bool is_fetched_ahead(struct reader *reader, uint64_t offset)
{
	for (unsigned i = 0; i < reader->policy.count; i++) {
		if (reader->windows[i].slot_count && prefetch_find(&reader->windows[i], offset))
			return true;
	}
	return false;
}

/* True if the read is left to the plan. */
static bool consult_plan(struct fetcher *fetcher, struct read *read, struct reader *reader,
			 uint64_t size)
{
	struct cache *cache = fetcher->cache;
	struct cache_file *file = read->file;
	struct span miss = { read->offset, read->offset + read->length };
	bool planned;

	if (!read->permit.number || cache->bounds.largest < SLOT_SIZE)
		return false;
	file->fill = file->fill ?: fill_create(&cache->fills, read->permit.file);
	if (!file->fill)
		return false;
	if (read_fill(read) && is_fetched_ahead(reader, miss.from)) {
		plan_note_hit(&file->fill->plan, miss);
		return false;
	}
	planned = fill_observe(file->fill, fetcher->borrower.loop, read->permit.number, size, miss);
	/* The first pieces hold the miss, which must not wait for the window. */
	cache_file_fetch_planned(fetcher, file,
				 planned && !fill_find(file->fill, read->offset) ? 2 : 0);
	return planned;
}

/* Returns what read_gather() does. */
static bool follow_run(struct fetcher *fetcher, struct read *read, struct reader *reader,
		       uint64_t end)
{
	struct cache *cache = fetcher->cache;
	struct cache_file *file = read->file;
	bool fresh, gathered, hit;
	unsigned index = readahead_observe(&reader->policy, read->offset, read->length, &fresh);
	struct window *window = &reader->windows[index];
	const struct run *run = &reader->policy.runs[index];
	uint64_t limit = cache_file_window_limit(fetcher, file, false);

	read->piece = run->window ? readahead_pace(&cache->bounds, limit, read->length) : 0;
	if (fresh)
		prefetch_clear(cache, window, &file->lock);
	prefetch_pass(cache, window,
		      read->offset - MIN(read->offset, readahead_tolerance(read->length)));
	gathered = read_gather(fetcher, read, window);
	hit = gathered && !read->awaited;
	if (!hit && read->length >= BULK_READ && run->window)
		loop_relax(fetcher->borrower.loop, BULK_WAIT_MEMORY);
	readahead_adapt(&reader->policy, index, read->length, hit ? prefetch_ready_to(window) : 0,
			limit);
	if (read->piece)
		return gathered;
	/* What another run has brought into the page cache will not be asked for again. */
	if (reader == file->shared_reader)
		end = MIN(end, readahead_frontier(&reader->policy, index));
	if (read_fill(read) && run->window) {
		/* One block further, so that the last piece is not cut short. */
		struct span ahead = { MAX(run->next, window->fetched_to),
				      run->next + run->window + SLOT_SIZE };
		uint64_t left = ahead.from < ahead.to ? plan_leaves(&file->fill->plan, ahead) : end;

		end = MIN(end, left);
	}
	fetch_ahead(fetcher, file, reader, index, end);
	return gathered;
}

/* True if the read can be answered at once. */
static bool start(struct fetcher *fetcher, struct read *read, struct reader *reader, uint64_t end)
{
	bool gathered = !reader || consult_plan(fetcher, read, reader, end)
				? read_gather(fetcher, read, NULL)
				: follow_run(fetcher, read, reader, end);
	bool hit = gathered && !read->awaited;

	/* Last: once it is claimed, another worker may end it. */
	if (!hit)
		read->must_wait(read, fetcher);
	if (!gathered)
		read_wait_for_slot(fetcher, read);
	return hit;
}

void read_start(struct fetcher *fetcher, struct read *read, struct reader **place, uint64_t end,
		bool presumed)
{
	struct cache_file *file = read->file;
	struct reader *reader;
	bool hit;

	file->references += 2; /* the read's, and ours while it may end on another thread */
	lock_take(&file->lock);
	reader = *place = *place ?: create_reader(fetcher->cache, file, presumed);
	hit = start(fetcher, read, reader, end);
	lock_drop(&file->lock);
	cache_file_release(file);

	if (hit) {
		counter_add(&fetcher->meter.read_ahead_hits, 1);
		read_finish(fetcher, read);
	}
	borrower_attend(&fetcher->borrower);
}

static bool has_slots_to_spare(struct fetcher *fetcher)
{
	struct slots *slots = &fetcher->cache->slots;
	bool plentiful;

	lock_take(&slots->lock);
	plentiful = slots_plentiful(slots, fetcher->borrower.loop->now);
	lock_drop(&slots->lock);
	return plentiful;
}

void reader_presume(struct fetcher *fetcher, struct cache_file *file, uint64_t end)
{
	lock_take(&file->lock);
	/* A loader may open hundreds of files before it reads one. */
	if (!file->shared_reader && has_slots_to_spare(fetcher) &&
	    (file->shared_reader = create_reader(fetcher->cache, file, true))) {
		fetch_ahead(fetcher, file, file->shared_reader, 0, end);
		prefetch_mark_idle(fetcher->cache, &file->shared_reader->windows[0]);
	}
	lock_drop(&file->lock);
}

int reader_close(struct cache *cache, struct cache_file *file, struct reader **place, uint64_t size)
{
	int habit = -1;

	lock_take(&file->lock);
	if (file->fill && place == &file->shared_reader)
		fill_pause(file->fill);
	if (*place) {
		habit = readahead_as_presumed(&(*place)->policy, size);
		for (unsigned i = 0; i < (*place)->policy.count; i++)
			prefetch_clear(cache, &(*place)->windows[i], &file->lock);
		cache->readers_size -= sizeof(**place);
		free(*place);
		*place = NULL;
	}
	lock_drop(&file->lock);
	return habit;
}
