/*
 * Streams share half of the slots equally. When slots run short, a stream takes finished ones from
 * those that are idle or over their share. One that gets none reads just what it is asked for, so
 * any number of streams can run without fetching a byte twice.
 */
#include "client/cache/prefetch.h"

#include <stdlib.h>

#define IDLE_TIME (2 * SECOND)

void prefetch_init(struct prefetch *prefetch, struct slots *slots, uint64_t window_limit)
{
	*prefetch = (struct prefetch){ .slots = slots, .window_limit = window_limit };
	list_init(&prefetch->active);
	list_init(&prefetch->idle);
}

static void unlist(struct prefetch *prefetch, struct stream *stream)
{
	prefetch->active_count -= stream->active;
	stream->active = false;
	list_remove(&stream->entry);
}

static void drop(struct prefetch *prefetch, struct stream *stream, struct slot *slot)
{
	prefetch->wasted_bytes += slot->unread;
	list_remove(&slot->entry);
	slot_release(prefetch->slots, slot);
	if (!--stream->slot_count && !stream->active)
		unlist(prefetch, stream);
}

static void clear(struct prefetch *prefetch, struct stream *stream)
{
	if (!stream->entry.next) {
		list_init(&stream->entry);
		list_init(&stream->slots);
	}
	list_for_each_safe(slot, &stream->slots, struct slot, entry)
		drop(prefetch, stream, slot);
	unlist(prefetch, stream);
	stream->fetched_to = 0;
}

struct reader *prefetch_create_reader(struct prefetch *prefetch, bool presumed)
{
	struct reader *reader = calloc(1, sizeof(*reader));

	if (reader && presumed) {
		readahead_presume(&reader->policy, prefetch->window_limit);
		clear(prefetch, &reader->streams[0]);
	}
	return reader;
}

void prefetch_forget(struct prefetch *prefetch, struct reader *reader)
{
	for (unsigned i = 0; reader && i < reader->policy.count; i++)
		clear(prefetch, &reader->streams[i]);
	free(reader);
}

static uint64_t end_of(const struct slot *slot)
{
	return slot->request.offset + slot->request.length;
}

unsigned prefetch_observe(struct prefetch *prefetch, struct reader *reader, uint64_t offset,
			  uint64_t size)
{
	bool fresh;
	unsigned index = readahead_observe(&reader->policy, offset, size, &fresh);
	struct stream *stream = &reader->streams[index];

	if (fresh)
		clear(prefetch, stream);
	list_for_each_safe(slot, &stream->slots, struct slot, entry) {
		if (end_of(slot) + readahead_tolerance(size) > offset)
			break;
		drop(prefetch, stream, slot);
	}
	return index;
}

struct slot *prefetch_find(struct stream *stream, uint64_t offset)
{
	list_for_each(slot, &stream->slots, struct slot, entry) {
		if (offset < end_of(slot))
			return offset >= slot->request.offset ? slot : NULL;
	}
	return NULL;
}

uint64_t prefetch_ready_to(struct stream *stream)
{
	list_for_each(slot, &stream->slots, struct slot, entry) {
		if (slot->lent)
			return slot->request.offset;
	}
	return UINT64_MAX;
}

void prefetch_consume(struct prefetch *prefetch, struct stream *stream, struct slot *slot,
		      uint64_t length)
{
	slot->unread -= MIN(slot->unread, length);
	if (!slot->unread)
		drop(prefetch, stream, slot);
}

/* Takes the slot that its reader needs last, from the first stream with more than @keep. */
static bool evict(struct prefetch *prefetch, struct list *streams, unsigned keep)
{
	list_for_each(stream, streams, struct stream, entry) {
		struct slot *last = list_last(&stream->slots, struct slot, entry);

		if (stream->slot_count > keep && last->references == 1) {
			stream->fetched_to = last->request.offset;
			drop(prefetch, stream, last);
			return true;
		}
	}
	return false;
}

static unsigned fair_share(const struct prefetch *prefetch)
{
	return MAX(prefetch->slots->count / 2 / MAX(prefetch->active_count, 1), 1);
}

static bool evict_surplus(struct prefetch *prefetch)
{
	return evict(prefetch, &prefetch->idle, 0) ||
	       evict(prefetch, &prefetch->active, fair_share(prefetch));
}

bool prefetch_give_way(struct prefetch *prefetch)
{
	return evict_surplus(prefetch) || evict(prefetch, &prefetch->active, 0);
}

void prefetch_mark_idle(struct prefetch *prefetch, struct stream *stream)
{
	unlist(prefetch, stream);
	if (stream->slot_count)
		list_append(&prefetch->idle, &stream->entry);
}

static void mark_active(struct prefetch *prefetch, struct stream *stream, uint64_t now)
{
	prefetch->active_count += !stream->active;
	stream->active = true;
	stream->read_at = now;
	list_move_last(&prefetch->active, &stream->entry);

	list_for_each_safe(oldest, &prefetch->active, struct stream, entry) {
		if (oldest->read_at + IDLE_TIME > now)
			break;
		prefetch_mark_idle(prefetch, oldest);
	}
}

struct slot *prefetch_next(struct prefetch *prefetch, struct reader *reader, unsigned index,
			   uint64_t lane, uint64_t file_size, uint64_t now)
{
	const struct readahead_stream *policy = &reader->policy.streams[index];
	struct stream *stream = &reader->streams[index];
	uint64_t offset = MAX(stream->fetched_to, policy->next);
	uint64_t length = readahead_piece(policy, offset, file_size);
	struct slot *slot;

	if (policy->window)
		mark_active(prefetch, stream, now);
	if (!length || stream->slot_count >= fair_share(prefetch) ||
	    !slots_admit_read(prefetch->slots, lane, now))
		return NULL;
	while (slots_scarce(prefetch->slots) && evict_surplus(prefetch))
		;
	slot = slots_take(prefetch->slots, SLOT_AHEAD, lane, now);
	if (!slot)
		return NULL;

	slot->request.offset = offset;
	slot->request.length = slot->unread = length;
	slot->ahead = offset + length - policy->next;
	slot->references++;
	list_append(&stream->slots, &slot->entry);
	stream->slot_count++;
	stream->fetched_to = offset + length;
	prefetch->fetched_bytes += length;
	return slot;
}

void prefetch_landed(struct prefetch *prefetch, struct timing *timing, const struct slot *slot)
{
	const struct request *request = &slot->request;
	uint64_t latency = request->finished_at - request->submitted_at;

	if (request->error)
		return;
	if (slot->use == SLOT_AHEAD && request->received == SLOT_SIZE) {
		pace_note(&timing->pace, slot->ahead, latency);
	} else if (slot->use == SLOT_DEMANDED && request->length <= COURTESY_SMALL_READ) {
		courtesy_note(&prefetch->courtesy, slot->lane, latency, &timing->usual_small_read,
			      request->finished_at);
	}
}

uint64_t prefetch_limit(const struct prefetch *prefetch, const struct timing *timing, uint64_t lane,
			uint64_t now)
{
	uint64_t measured = MIN(pace_limit(&timing->pace, prefetch->active_count),
				courtesy_limit(&prefetch->courtesy, lane, &timing->pace, now));

	return prefetch->self_tuning ? MIN(prefetch->window_limit, measured)
				     : prefetch->window_limit;
}
