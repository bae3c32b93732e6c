/* How many workers there are, on which cores, and with how much memory. For the main thread. */
#pragma once

#include "server/server.h"

/* Needs the listeners, to know which NICs may bring clients and must pin the memory too. */
int placement_start_workers(struct server *server, struct failure *failure);

/* Hands a new link to a worker, which may first move to the node of its NIC. */
void placement_assign(struct server *server, struct link *link);
