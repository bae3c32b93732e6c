/*
 * Read-ahead as it is held in slots: which stream has which, who gets the next, and who gives one
 * up. Everything here needs the lock of the slots.
 */
#pragma once

#include "client/cache/courtesy.h"
#include "client/cache/readahead.h"
#include "client/cache/slots.h"

struct stream {
	struct list entry; /* among the active or the idle, least recently read first */
	struct list slots; /* by offset; each has a reference from here */
	unsigned slot_count;
	bool active;
	uint64_t fetched_to, read_at;
};

/* The streams of one open, or of a file's page cache. */
struct reader {
	struct readahead policy;
	struct stream streams[READAHEAD_STREAMS];
};

/* What the reads of one file have shown of its path. */
struct timing {
	struct pace pace;
	uint64_t usual_small_read;
};

struct prefetch {
	struct slots *slots;
	struct list active, idle;
	unsigned active_count;
	uint64_t window_limit;
	bool self_tuning;
	struct courtesy courtesy;
	uint64_t fetched_bytes, wasted_bytes;
};

void prefetch_init(struct prefetch *prefetch, struct slots *slots, uint64_t window_limit);
/* Drops what @reader has fetched, and frees it. */
void prefetch_forget(struct prefetch *prefetch, struct reader *reader);

/* A new reader, or NULL. If it is @presumed to read from the start, its stream 0 has a window. */
struct reader *prefetch_create_reader(struct prefetch *prefetch, bool presumed);

/* Notes a read, and returns the index of its stream. */
unsigned prefetch_observe(struct prefetch *prefetch, struct reader *reader, uint64_t offset,
			  uint64_t size);
/* The stream's slot that has, or will have, the byte at @offset; or NULL. */
struct slot *prefetch_find(struct stream *stream, uint64_t offset);
/* Where the first of the stream's slots begins that has not landed; or UINT64_MAX. */
uint64_t prefetch_ready_to(struct stream *stream);
/* A read will take @length bytes of the slot, to which it must hold a reference. */
void prefetch_consume(struct prefetch *prefetch, struct stream *stream, struct slot *slot,
		      uint64_t length);

/* The stream's next slot, with the offset and length of its request set; or NULL. */
struct slot *prefetch_next(struct prefetch *prefetch, struct reader *reader, unsigned index,
			   uint64_t lane, uint64_t file_size, uint64_t now);

/* Until its next read the stream has no share, and is the first to lose its slots. */
void prefetch_mark_idle(struct prefetch *prefetch, struct stream *stream);

/* Learns from the latency of a slot's request. */
void prefetch_landed(struct prefetch *prefetch, struct timing *timing, const struct slot *slot);
/* The widest window that a stream of this file may have now. */
uint64_t prefetch_limit(const struct prefetch *prefetch, const struct timing *timing, uint64_t lane,
			uint64_t now);

/* Frees one finished slot for a demanded read. */
bool prefetch_give_way(struct prefetch *prefetch);
