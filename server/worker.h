/*
 * A worker is one pinned thread with its own loop, ring, slots and connections. It takes no lock to
 * serve a read that is not shared. The functions are for the main thread; the fields, for the
 * worker's own, or for its stand-in while that has the loop.
 */
#pragma once

#include "server/io/block.h"
#include "server/io/disk.h"
#include "server/io/scheduler.h"
#include "server/meter.h"
#include "server/server.h"
#include "server/zeros.h"

#define WORKER_COUNTERS(X) X(requests, , ) X(reads, , ) X(read_bytes, , ) SERVER_COUNTERS(X)

struct worker_counters {
	WORKER_COUNTERS(METRIC_COUNTER)
};

struct worker {
	struct server *server;
	unsigned index;
	pthread_t thread;
	bool started;
	atomic_uint connections;
	struct worker_counters counters;

	struct seat seat;
	struct loop loop;
	struct catalog *catalog;
	struct list sessions;
	struct timer tick;
	struct stand_in stand_in;
	struct task stop;
	bool stopping;

	struct arena arena;
	int region; /* of the server's memory; negative without one */
	struct blocks blocks;
	struct list stranded; /* blocks that a held-up ring may yet read into */
	struct disk *disk;
	unsigned file_limit;
	struct scheduler scheduler;
	struct timer dispatch;

	struct zeros zeros;
	struct meter meter;
};

struct worker_plan {
	unsigned index;
	struct seat seat;
	size_t memory;
	unsigned file_limit;
};

/* A call on the thread of every worker, and then a task on the main thread. */
struct round {
	void (*visit)(struct worker *worker, struct round *round);
	struct task finished;

	atomic_uint left;
	struct round_call {
		struct task task;
		struct round *round;
		struct worker *worker;
	} calls[WORKERS_MAX];
};

/* -ENOMEM may mean the memlock limit. */
int worker_create(struct worker **worker, struct server *server, const struct worker_plan *plan,
		  struct failure *failure);
int worker_start(struct worker *worker, struct failure *failure);
/* The worker first moves to @seat, if that is not where it is. */
void worker_adopt(struct worker *worker, struct link *link, struct seat seat);
/* Leave @round alone until it has finished. */
void workers_go_round(struct server *server, struct round *round);

/* The thread closes its connections, waits for what is in flight, and ends. */
void worker_stop(struct worker *worker);
bool worker_join(struct worker *worker, uint64_t deadline);
void worker_destroy(struct worker *worker);
