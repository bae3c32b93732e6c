/*
 * What a mount's readers get and what they wait for, in all and by export, process and file. Each
 * worker keeps its own; report.c reads them from any thread.
 */
#pragma once

#include <fuse_lowlevel.h>

#include "client/cache/slots.h"

struct file;

struct usage {
	struct tally served;
	tally_place exports[4096];
	tally_place threads[256], files[128]; /* tagged with the reader's user */
};

/* Who asked for a read, and when. */
struct asker {
	pid_t thread; /* 0 outside our PID namespace */
	uid_t user;
	uint64_t asked_at;
};

void usage_destroy(struct usage *usage);

struct asker usage_asker(const struct worker *worker, fuse_req_t request);
/* The read has been answered, with that many bytes or a negative @result. */
void usage_served(struct worker *worker, const struct file *file, const struct asker *asker,
		  ssize_t result);
/* The open of @request has put all of the file, from @fetched, into the page cache. */
void usage_stored(struct worker *worker, const struct file *file, fuse_req_t request,
		  const struct request *fetched);

/* The slot's request is done. */
void usage_fetched(struct worker *worker, const struct file *file, const struct request *request);
/* Needs the lock. A read has come for the bytes of @slot before @end. */
void usage_consumed(struct worker *worker, const struct file *file, const struct slot *slot,
		    uint64_t end);

/* The thread of a row in the table of threads. */
static inline pid_t usage_thread(uint64_t key)
{
	return (pid_t)(key >> 1 & INT32_MAX);
}
