/*
 * The real client core and the real server in one thread, on a simulated clock. The files of this
 * folder take the place of the clock, both transports, the disk and the pool when a test is linked.
 * Every delay and fault is drawn from chance.h, so a seed repeats a run.
 */
#pragma once

#undef NDEBUG
#include <assert.h>

#include "proto/base/loop.h"

/* A rate is "one in so many"; 0 is never. All zeros is a world without delays or faults. */
struct weather {
	uint64_t link_delay, disk_delay, pool_delay; /* the longest */
	uint64_t byte_time;
	unsigned cut_rate, message_flip_rate, payload_flip_rate; /* for each message */
	unsigned cache_miss_rate;                                /* for each lookup */
	unsigned strand_rate;                                    /* for each read of the disk */
	bool shares; /* the files that never change count as settled, and blocks often recur */
	uint64_t bad_byte; /* unless 0: this offset is unreadable in every file */
};

extern struct weather weather;

/* Sets the clock and the weather back. PENSTOCK_LOG shows what both ends log. */
void world_begin(void);
/* Turns each loop that has work; if none has, moves the clock on, to @deadline at most. */
void world_step(uint64_t deadline);
void world_run_for(uint64_t time);

/* host.c: runs penstockd with these arguments. Stopping checks that it has all its slots back. */
void host_start(const char *const *arguments);
void host_stop(void);
/* What all the servers that have stopped have answered from shared blocks. */
uint64_t host_shared_bytes(void);

/* network.c: for @time, nothing moves over @kind to the host whose address ends in @last_byte. */
void network_fail(unsigned kind, uint8_t last_byte, uint64_t time);
/* Breaks every link: what is under way may still land, and each end may or may not be told. */
void network_cut_all(void);
void network_assert_idle(void);
/* How many there have ever been. */
uint64_t network_dials(unsigned kind);

/* loan.c: memory that the disk or a link is using. Only read-only loans may overlap. */
struct loan {
	struct list entry;
	const char *bytes; /* NULL unless it is running */
	size_t size;
	bool read_only; /* then its bytes must not change either */
	uint32_t checksum;
};

void loan_begin(struct loan *loan, const void *bytes, size_t size, bool read_only);
void loan_end(struct loan *loan);
bool is_on_loan(const void *bytes, size_t size);
