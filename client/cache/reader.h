/* Readers: what is fetched ahead of the reads of an open. Any worker may call, with its fetcher. */
#pragma once

#include "client/cache/read.h"

/*
 * @place holds the reader of an open, or the shared one, and starts as NULL. Nothing is fetched
 * ahead past @end. A new reader that is @presumed to read the whole file gets a window at once.
 */
void read_start(struct fetcher *fetcher, struct read *read, struct reader **place, uint64_t end,
		bool presumed);

/* Starts the shared reader as presumed, before its first read, if buffers are to spare. */
void reader_presume(struct fetcher *fetcher, struct cache_file *file, uint64_t end);
/* Frees it. Returns how it read a file of @size: 1 as presumed, 0 otherwise, -1 not at all. */
int reader_close(struct cache *cache, struct cache_file *file, struct reader **place,
		 uint64_t size);
