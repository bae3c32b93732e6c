/* Takes a worker that has no connection to another NUMA node. */
#pragma once

#include "server/worker.h"

/*
 * On the worker's loop, which it holds for as long as new buffers take to make. The threads always
 * move. The buffers stay if some are in use or there is no room for new ones, which costs only
 * speed.
 */
void move_worker(struct worker *worker, struct seat seat);
