/* The read-ahead policy. */
#include "client/cache/readahead.h"

#include "proto/wire.h"

/* Two neighbouring reads happen by chance, unless they open the file. */
#define READS_TO_PROVE 3
#define FIRST_WINDOW (32 * KIB)
/* Up to here the window grows even if nobody waits, because small pieces are inefficient. */
#define EFFICIENT_WINDOW (2 * WIRE_BLOCK_SIZE)
/* A stream that stops wastes at most this many times what it has read. */
#define WINDOW_PER_BYTE 4
#define FALSE_START_MAX (8 * MIB)
#define PRESUMED_WINDOW (4 * MIB)
/* A window is too large if for this many of its lengths, half of it would have done with ease. */
#define CALM_WINDOWS 8

static bool continues(const struct readahead_stream *stream, uint64_t offset, uint64_t size)
{
	uint64_t distance = offset > stream->next ? offset - stream->next : stream->next - offset;

	if (!distance)
		return true;
	if (stream->window)
		return distance <= MIN(readahead_tolerance(size), stream->window) &&
		       offset + size != stream->next; /* the same bytes again are no progress */
	/* The first two reads may have overtaken each other. */
	return stream->reads == 1 && offset + size == stream->start;
}

static unsigned start_stream(struct readahead *readahead, uint64_t offset)
{
	struct readahead_stream *streams = readahead->streams;
	unsigned index = 0;

	if (readahead->count < READAHEAD_STREAMS) {
		index = readahead->count++;
	} else {
		for (unsigned i = 1; i < READAHEAD_STREAMS; i++)
			index = streams[i].used < streams[index].used ? i : index;
		if (streams[index].window && streams[index].bytes <= FALSE_START_MAX)
			readahead->false_start = MAX(readahead->false_start, streams[index].bytes);
	}
	streams[index] = (struct readahead_stream){ .start = offset };
	return index;
}

void readahead_presume(struct readahead *readahead, uint64_t limit)
{
	readahead->streams[start_stream(readahead, 0)].window = MIN(PRESUMED_WINDOW, limit);
}

bool readahead_as_presumed(const struct readahead *readahead, uint64_t file_size)
{
	for (unsigned i = 0; i < readahead->count; i++) {
		const struct readahead_stream *stream = &readahead->streams[i];

		if (!stream->start && stream->bytes >= MIN(PRESUMED_WINDOW, file_size))
			return true;
	}
	return false;
}

static int find_stream(const struct readahead *readahead, uint64_t offset, uint64_t size)
{
	int found = -1;

	if (readahead->count && readahead->streams[readahead->latest].next == offset)
		return (int)readahead->latest;
	for (unsigned i = 0; i < readahead->count; i++) {
		const struct readahead_stream *stream = &readahead->streams[i];

		if (stream->next == offset && stream->window)
			return (int)i;
		if (continues(stream, offset, size) &&
		    (found < 0 || stream->window > readahead->streams[found].window))
			found = (int)i;
	}
	return found;
}

unsigned readahead_observe(struct readahead *readahead, uint64_t offset, uint64_t size, bool *fresh)
{
	int found = find_stream(readahead, offset, size);
	struct readahead_stream *stream;

	*fresh = found < 0;
	readahead->latest = *fresh ? start_stream(readahead, offset) : (unsigned)found;
	stream = &readahead->streams[readahead->latest];
	stream->start = MIN(stream->start, offset);
	stream->next = MAX(stream->next, offset + size);
	stream->bytes += size;
	stream->reads++;
	stream->used = ++readahead->reads;
	return readahead->latest;
}

void readahead_adapt(struct readahead *readahead, unsigned index, uint64_t size, uint64_t ready_to,
		     uint64_t limit)
{
	struct readahead_stream *stream = &readahead->streams[index];
	uint64_t window = stream->window;
	bool waited = !ready_to, calm = ready_to >= stream->next + window * 2 / 3;

	if (stream->reads < READS_TO_PROVE - !stream->start)
		return;
	if (!window && stream->bytes <= readahead->false_start)
		return;
	if (stream->bytes > 2 * FALSE_START_MAX)
		readahead->false_start = 0;

	stream->calm_bytes = calm ? stream->calm_bytes + size : 0;
	if (!window) {
		window = MAX(2 * size, FIRST_WINDOW);
	} else if (waited || window < EFFICIENT_WINDOW) {
		window = MAX(window, MIN(2 * window, WINDOW_PER_BYTE * stream->bytes));
	} else if (stream->calm_bytes > CALM_WINDOWS * window) {
		/* Data that waits long for its reader has left the processor's cache by then. */
		window = MAX(window / 2, EFFICIENT_WINDOW);
		stream->calm_bytes = 0;
	}
	stream->window = MIN(window, limit);
}

uint64_t readahead_frontier(const struct readahead *readahead, unsigned index)
{
	uint64_t next = readahead->streams[index].next, frontier = UINT64_MAX;

	for (unsigned i = 0; i < readahead->count; i++) {
		const struct readahead_stream *other = &readahead->streams[i];

		if (other->window && other->start >= next)
			frontier = MIN(frontier, other->start);
	}
	return frontier;
}

uint64_t readahead_piece(const struct readahead_stream *stream, uint64_t fetched_to,
			 uint64_t file_size)
{
	uint64_t unit, end;

	if (stream->window < 2 || fetched_to >= file_size)
		return 0;
	unit = MIN(power_of_two_within(stream->window / 2), WIRE_BLOCK_SIZE);
	end = MIN(round_down(fetched_to, unit) + unit, file_size);
	return end <= stream->next + stream->window ? end - fetched_to : 0;
}
