/*
 * What the files of libpenstock share, and the little that penstock's own commands need beyond
 * penstock.h. All of it describes its failures in library_failure.
 */
#pragma once

#include "client/lib/background.h"
#include "client/lib/penstock.h"
#include "client/remote/queue.h"
#include "proto/base/arena.h"

extern _Thread_local struct failure library_failure;

#define library_fail(error, ...) fail(&library_failure, error, __VA_ARGS__)

/* Its index is the core's number for it. */
struct region {
	char *base;
	size_t size; /* 0 if unused */
	atomic_uint reads;
};

struct penstock {
	struct client *client;
	pid_t process;
	atomic_uint handles; /* the caller's files and queues */

	pthread_mutex_t region_lock;
	struct region regions[LINK_REGIONS_MAX];
	int region_end;

	pthread_mutex_t context_lock;
	pthread_cond_t context_freed;
	struct list free_contexts;
	unsigned context_count;
};

struct penstock_queue {
	struct penstock *server;
	struct background background;
	unsigned held; /* reads between submit and reap */

	/* Between background_enter() and background_leave(). */
	struct queue *core;
	struct list finished;
	int ready_fd;
};

struct penstock_file {
	struct penstock *server;
	atomic_uint references;
	struct wire_identity identity;
	/* Both 0, unless penstock check has made its reads WIRE_ZEROS or WIRE_UNSENT. */
	uint8_t operation;
	uint16_t flags;

	/* A stream's, likewise for its queue. */
	const struct penstock_queue *queue;
	uint64_t connection, position;
	bool ended;
	int error;

	char path[];
};

/* Where a blocking call is made: a queue and some registered memory, for one thread at a time. */
struct context {
	struct list entry;
	struct penstock_queue *queue;
	char *buffer;
	size_t size;
	int region;
};

/* For commands */

/* penstock_connect() with options that are parsed already. */
int library_connect(const char *source, const struct options *options, struct penstock **server);
/* The same, but -EPROTONOSUPPORT if the server lacks a capability that the caller @needs. */
int library_connect_needing(const char *source, const struct options *options, uint32_t needs,
			    struct penstock **server);

/*
 * Makes and registers an arena near the NIC: of @size, or of what the memlock limit leaves beside
 * @queue_count queues.
 */
int library_arena_create(struct penstock *server, struct arena *arena, size_t size,
			 unsigned queue_count);
void library_arena_destroy(struct penstock *server, struct arena *arena);

/* The server's counters, as JSON that the caller frees. */
int library_report(struct penstock *server, char **text);

/* Between the library's files */

/* -ECHILD if this process has only inherited @server. */
int library_check_process(const struct penstock *server);
/* Describes how a request for @path has ended, if that is an @error. */
int library_explain(const struct penstock *server, const char *path, int error);
void library_file_release(struct penstock_file *file);

/* Returns the region's number. */
int region_add(struct penstock *server, void *base, size_t size);
/* Returns the number of the region with all of @buffer, which stays until it is released. */
int region_hold(struct penstock *server, const void *buffer, size_t length);
void region_release(struct penstock *server, int region);

int library_queue_create(struct penstock *server, struct penstock_queue **queue);
void library_queue_destroy(struct penstock_queue *queue);
/* queue_call(), with background_enter() around it. */
int library_queue_call(struct penstock_queue *queue, struct request *request);

/* Makes the first context, and with it the first connection. */
int contexts_init(struct penstock *server);
void contexts_destroy(struct penstock *server);
/* Waits if all contexts are taken and there can be no more. */
struct context *context_take(struct penstock *server);
void context_give_back(struct context *context);
