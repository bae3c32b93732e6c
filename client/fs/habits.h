/*
 * Two guesses about a thread, from what it has done lately. Any worker may call.
 *
 * - Its lookups are part of opens, as a data loader's are. FUSE does not say so, but /proc does.
 * The lookup then opens the file on the server, and is kept for the OPEN, which needs no round
 * trip.
 * - It wants names alone, like find or os.walk. Attributes cost ten times what names do, but the
 *   kernel never says whether they were used. So one file of each directory goes without, and we
 * see if it is looked up.
 */
#pragma once

#include <sys/types.h>

#include "client/cache/lock.h"
#include "proto/base/macros.h"

struct call;

enum listing_detail {
	DETAIL_ALL,
	DETAIL_ALL_BUT_ONE,
	DETAIL_NAMES, /* attributes for directories only */
};

struct habits {
	struct lock lock;
	_Atomic uint64_t blind_until; /* /proc is closed to us, or slow */
	struct habit {
		pid_t thread;
		bool opens_its_lookups, wants_attributes;
		unsigned distrust; /* lookups to go before we guess again */
		unsigned tests;
		uint64_t listed_at, looked_up, looked_up_at;
		struct call *lookup; /* that has opened looked_up */
		int syscall_fd;      /* plus one */
	} threads[256];
};

void habits_init(struct habits *habits, bool may_look);

/* Whether the next lookup of @thread is likely to be part of an open. */
bool habits_expect_open(struct habits *habits, pid_t thread, uint64_t now);
/* Whether @thread, which waits for the answer to a lookup, is opening a file to read it. */
bool habits_confirm_open(struct habits *habits, pid_t thread);
/* A lookup has found @node, or 0. Keeps @lookup, if given, and returns the one that it displaces.
 */
struct call *habits_looked_up(struct habits *habits, pid_t thread, uint64_t node,
			      struct call *lookup, uint64_t now);
/* @thread opens @node. Returns the lookup that was kept for just that, or NULL. */
struct call *habits_opens(struct habits *habits, pid_t thread, uint64_t node, uint64_t now);
/* Likewise, where it follows the symlink @node. */
struct call *habits_follows(struct habits *habits, pid_t thread, uint64_t node, uint64_t now);
/* Call it now and then, until it returns no more lookups whose OPEN has not come. */
struct call *habits_expire(struct habits *habits, uint64_t now);

/* @thread opens a directory. */
enum listing_detail habits_lists(struct habits *habits, pid_t thread, uint64_t now);
/* A file was listed to @thread without its attributes; or such a file was @missed by somebody. */
void habits_withheld(struct habits *habits, pid_t thread, bool missed);

/* Whether the text of /proc/PID/syscall shows a plain open for reading. */
bool syscall_opens_to_read(const char *text);
