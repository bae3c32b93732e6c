/*
 * A read is put together from slots that read-ahead has filled or is filling, and one more for
 * whatever those lack. Its caller gets the bytes straight from the slots.
 */
#include "client/cache/read.h"

#include <errno.h>
#include <stdlib.h>

struct cache_file *cache_file_create(const struct wire_identity *identity, const char *path)
{
	size_t size = strlen(path) + 1;
	struct cache_file *file = malloc(sizeof(*file) + size);

	if (!file)
		return NULL;
	*file = (struct cache_file){ 1, { *identity, queue_lane(path), file->path } };
	memcpy(file->path, path, size);
	lock_init(&file->lock, LOCK_FILE);
	return file;
}

void cache_file_release(struct cache_file *file)
{
	if (--file->references)
		return;
	fill_destroy(file->fill);
	free(file);
}

uint64_t cache_file_planned_for(struct cache_file *file)
{
	uint64_t number;

	lock_take(&file->lock);
	number = file->fill && file->fill->plan.misses ? file->fill->file : 0;
	lock_drop(&file->lock);
	return number;
}

static uint64_t now_of(const struct fetcher *fetcher)
{
	return fetcher->borrower.loop->now;
}

static void landed(struct request *request);

void cache_file_fetch(struct fetcher *fetcher, struct cache_file *file, struct slot *slot,
		      uint32_t piece)
{
	assert(lock_held(&file->lock));
	file->references++;
	slot->file = file;
	slot->in_flight = true;
	slot->request = (struct request){
		.operation = WIRE_READ,
		.flags = slot->use == SLOT_AHEAD ? WIRE_AHEAD : 0,
		.identity = file->label.identity,
		.offset = slot->request.offset,
		.length = slot->request.length,
		.piece = piece,
		.buffer = slot->data,
		.region = fetcher->cache->slots.region,
		.path = file->path,
		.done = landed,
	};
	fetcher_submit(fetcher, slot);
}

/* Returns how many bytes from @offset on the slot supplies. */
static uint64_t add_part(struct read *read, struct slot *slot, uint64_t offset)
{
	uint64_t skipped = offset - slot->request.offset;
	uint64_t length = MIN(read->offset + read->length - offset, slot->request.length - skipped);
	struct part *part = &read->parts[read->part_count];

	assert(lock_held(&read->file->lock));
	*part = (struct part){ .read = read, .slot = slot };
	read->data[read->part_count++] = (struct iovec){ slot->data + skipped, length };
	slot->references++;
	if (slot->in_flight) {
		list_append(&slot->waiters, &part->entry);
		read->awaited++;
	}
	return length;
}

/* Fetches exactly the rest of the read, from @offset on. */
static void demand(struct fetcher *fetcher, struct read *read, struct slot *slot, uint64_t offset)
{
	slot->request.offset = offset;
	slot->request.length = read->offset + read->length - offset;
	cache_file_fetch(fetcher, read->file, slot, read->piece);
	add_part(read, slot, offset);
}

static void release_parts(struct slots *slots, struct read *read)
{
	while (read->part_count)
		slot_release(slots, read->parts[--read->part_count].slot);
}

void read_end(struct fetcher *fetcher, struct read *read)
{
	release_parts(&fetcher->cache->slots, read);
	cache_file_release(read->file);
}

static void granted(struct claim *claim, struct borrower *borrower)
{
	struct read *read = container_of(claim, struct read, claim);
	struct fetcher *fetcher = fetcher_of(borrower);
	struct cache_file *file = read->file;

	if (!claim->slot) {
		read->error = -ECANCELED;
		read->done(read, fetcher);
		return;
	}
	lock_take(&file->lock);
	demand(fetcher, read, claim->slot, read->offset);
	lock_drop(&file->lock);
}

static struct claim *claim_for(struct read *read, size_t length)
{
	read->claim = (struct claim){ .use = SLOT_DEMANDED,
				      .lane = read->file->label.lane,
				      .piece = &read->own,
				      .length = length,
				      .abandoned = read->abandoned,
				      .granted = granted };
	return &read->claim;
}

void read_wait_for_slot(struct fetcher *fetcher, struct read *read)
{
	release_parts(&fetcher->cache->slots, read);
	claim_wait(&fetcher->borrower, claim_for(read, read->length));
}

/* Read-ahead may have failed on bytes that a read does not want, or have met a passing end. */
static bool guess_failed(const struct slot *slot)
{
	return slot->use == SLOT_AHEAD && !slot->in_flight &&
	       (slot->request.error || slot->request.received < slot->request.length);
}

void read_finish(struct fetcher *fetcher, struct read *read)
{
	const struct request *last = &read->parts[read->part_count - 1].slot->request;
	uint64_t missing = last->length - last->received;

	read->version = last->reply.version;
	for (unsigned i = 0; i < read->part_count; i++) {
		if (guess_failed(read->parts[i].slot)) {
			read_wait_for_slot(fetcher, read);
			return;
		}
		if (read->parts[i].slot->request.reply.version != read->version)
			read->version = 0;
	}
	read->error = last->error;
	read->data[read->part_count - 1].iov_len -= missing;
	read->received = read->length - missing;
	read->done(read, fetcher);
}

static void learn_from(struct cache *cache, const struct slot *slot)
{
	const struct request *request = &slot->request;
	struct latency latency = { request->finished_at - request->submitted_at,
				   request->round_trip + request->drive_time };
	/* Then its misses would hold up the very purchase that ends them. */
	bool bought = slot->file->fill && slot->file->fill->plan.buying;

	if (slot->file->fill)
		plan_note_latency(&slot->file->fill->plan, latency.whole);
	if (slot->use == SLOT_AHEAD && request->received == SLOT_SIZE)
		readahead_note_block(&slot->file->timing, slot->ahead, latency,
				     request->finished_at);
	else if (slot->use == SLOT_DEMANDED && request->length <= READAHEAD_SMALL_READ && !bought)
		readahead_note_small_read(&cache->bounds, &slot->file->timing, slot->block->lane,
					  latency, request->finished_at);
}

uint64_t cache_file_window_limit(struct fetcher *fetcher, const struct cache_file *file, bool plan)
{
	struct cache *cache = fetcher->cache;

	return readahead_limit(&cache->bounds, &file->timing, file->label.lane,
			       cache->active_count + cache->fills.active, plan, now_of(fetcher));
}

void cache_file_fetch_planned(struct fetcher *fetcher, struct cache_file *file, unsigned beyond)
{
	unsigned limit = MAX(cache_file_window_limit(fetcher, file, true) / SLOT_SIZE, 1) + beyond;
	struct slot *slot;

	while ((slot = fill_take(file->fill, &fetcher->borrower, file->label.lane, limit)))
		cache_file_fetch(fetcher, file, slot, 0);
}

static void stored(struct task *task)
{
	struct slot *slot = container_of(task, struct slot, store.finished);
	struct fetcher *fetcher = slot->request.context;
	struct cache *cache = fetcher->cache;
	struct cache_file *file = slot->file;

	lock_take(&file->lock);
	fill_end(file->fill, &cache->slots, slot, now_of(fetcher));
	cache_file_fetch_planned(fetcher, file, 0);
	lock_drop(&file->lock);
	cache_file_release(file);
	borrower_attend(&fetcher->borrower);
	cache->fills.works--;
}

static void store_landed(struct fetcher *fetcher, struct cache_file *file, struct slot *slot)
{
	if (fill_store(file->fill, slot, fetcher->borrower.loop, stored))
		file->references++;
	else
		fill_end(file->fill, &fetcher->cache->slots, slot, now_of(fetcher));
}

static void landed(struct request *request)
{
	struct slot *slot = container_of(request, struct slot, request);
	struct fetcher *fetcher = request->context;
	struct slots *slots = &fetcher->cache->slots;
	struct cache_file *file = slot->file;
	struct part *part;
	struct read *read;
	struct list ready;

	list_init(&ready);
	meter_fetched(&fetcher->meter, &file->label, request);
	fetcher_unload(fetcher);
	borrower_return(&fetcher->borrower, slot);
	lock_take(&file->lock);
	if (!request->error)
		learn_from(fetcher->cache, slot);
	slot->in_flight = false;
	while ((part = list_pop(&slot->waiters, struct part, entry))) {
		if (!--part->read->awaited)
			list_append(&ready, &part->read->entry);
	}
	if (slot->fill)
		store_landed(fetcher, file, slot);
	slot_release(slots, slot);
	lock_drop(&file->lock);
	cache_file_release(file);
	while ((read = list_pop(&ready, struct read, entry)))
		read_finish(fetcher, read);
	borrower_attend(&fetcher->borrower);
}

struct fill *read_fill(const struct read *read)
{
	struct fill *fill = read->file->fill;

	return fill && fill->permit == read->permit.number ? fill : NULL;
}

/* @window may be NULL. */
static struct slot *find_slot(const struct read *read, struct window *window, uint64_t offset)
{
	struct slot *slot = window ? prefetch_find(window, offset) : NULL;

	if (!slot && read_fill(read))
		slot = fill_find(read_fill(read), offset);
	return slot && !guess_failed(slot) ? slot : NULL;
}

bool read_gather(struct fetcher *fetcher, struct read *read, struct window *window)
{
	uint64_t at = read->offset, end = at + read->length;
	struct slot *slot;

	while (at < end && read->part_count < READ_PARTS_MAX - 1 &&
	       (slot = find_slot(read, window, at))) {
		uint64_t length = add_part(read, slot, at);

		at += length;
		if (slot->fill)
			continue;
		if (!slot->in_flight && at == slot->request.offset + slot->request.length)
			meter_consumed(&fetcher->meter, &read->file->label, &slot->request,
				       now_of(fetcher));
		prefetch_consume(fetcher->cache, window, slot, length);
	}
	if (at == end)
		return true;
	if (claim_try(&fetcher->borrower, claim_for(read, end - at))) {
		demand(fetcher, read, &read->own, at);
		return true;
	}
	for (unsigned i = 0; i < read->part_count; i++) {
		if (read->parts[i].slot->in_flight)
			list_remove(&read->parts[i].entry);
	}
	read->awaited = 0;
	return false;
}
