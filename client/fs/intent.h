/*
 * Lookups that are part of an open. FUSE does not say which those are, but when we can tell, the
 * lookup opens the file on the server and OPEN needs no round trip: what the server said after
 * open() began is all the check that close-to-open takes. We can tell in two cases.
 *
 * - We have refused the open of a changed file with ESTALE, and the kernel looks the path up afresh
 *   to try again. It does so only once, so here a second check could fail a file that keeps
 * changing.
 * - The thread has lately opened what it looked up, as data loaders do, and /proc shows that it is
 * in open() again.
 *
 * Any worker may call. Inodes are compared here, never followed.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdatomic.h>

#include "proto/base/macros.h"

struct call;
struct inode;

enum intent {
	INTENT_UNKNOWN,
	INTENT_LIKELY, /* to be confirmed when the answer is here */
	INTENT_RETRY,
};

enum attempt {
	ATTEMPT_FIRST,
	ATTEMPT_SAME_INODE, /* the second, with no path to look up: /proc/PID/fd, or a bind mount */
};

/* All zeros is the start. */
struct intents {
	pthread_mutex_t lock;
	_Atomic uint64_t blind_until; /* /proc is closed to us, or slow */
	/* Open /proc/PID/syscall files, each as its thread and descriptor in one word; or 0. */
	_Atomic uint64_t syscall_files[64];
	struct opener {
		pid_t thread;
		bool retrying, opens_its_lookups;
		unsigned files_found; /* by this retry */
		unsigned distrust;    /* lookups to go before we guess again */
		uint64_t expires_at, subject;
		const struct inode *refused, *looked_up;
		struct call *opened; /* the lookup that opened looked_up */
	} openers[1024];
};

/* @subject is a hash of the path. */
enum intent intent_of_lookup(struct intents *intents, pid_t thread, uint64_t subject, uint64_t now);
/* Whether @thread, which waits for the answer to a lookup, is opening a file to read it. */
bool intent_confirm(struct intents *intents, pid_t thread);
/* A lookup has found @inode, or failed (NULL). Keeps @opened, if given, for the OPEN. */
void intent_looked_up(struct intents *intents, pid_t thread, const struct inode *inode,
		      struct call *opened);

/* For OPEN. If its own lookup has opened @inode, that is *@opened, for the caller to release. */
enum attempt intent_take(struct intents *intents, pid_t thread, const struct inode *inode,
			 struct call **opened, uint64_t now);
/* The OPEN of @inode is being answered with ESTALE. */
void intent_refused(struct intents *intents, pid_t thread, const struct inode *inode);

/*
 * Releases the lookups whose OPEN has not come by @now. Whether there are any, without releasing.
 */
void intents_expire(struct intents *intents, uint64_t now);
bool intents_overdue(struct intents *intents, uint64_t now);

/* Call it now and then, or the files of threads that have ended would stay open. */
void intents_close_files(struct intents *intents);

/* Whether the text of /proc/PID/syscall shows a plain open for reading. */
bool syscall_opens_to_read(const char *text);
