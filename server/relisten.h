/*
 * Opens again the RDMA listeners that are closed: their device has not come yet, was reset, or has
 * passed its address to another. It belongs to the main thread.
 */
#pragma once

#include "proto/base/pool.h"
#include "proto/link/link.h"

struct server;

struct relisten {
	struct timer timer;
	struct work work;
	uint64_t pause;
	bool stopped;
	bool busy; /* the pool has the work, and the listeners that are marked as binding */
};

void relisten_init(struct server *server);
/* Once the first try to open each listener is over. */
void relisten_start(struct server *server);
/* The lost() of a server's listener. */
void relisten_lost(struct listener *listener, const char *cause);
/* Starts no more tries. One that is under way ends when the loop has turned and it is not busy. */
void relisten_stop(struct server *server);
