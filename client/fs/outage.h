/*
 * df must not wait for a server that is away or an export that hangs. On its way to a STATFS it
 * walks to a directory, opens it and stats it, so those calls then get what the mount saw last.
 * Nothing that yields names or bytes does, and an open of a file is still judged by the server.
 */
#pragma once

#include "client/fs/call.h"

/*
 * For a call that is about to ask the server about the node with the number @about. If that is in
 * vain, @answer gets its turn at once, and true means that it has answered and the call has ended.
 * Otherwise it gets its turn, from the watchdog, after a short wait. It may decline.
 */
bool outage_answers(struct call *call, uint64_t about, enum wire_operation operation,
		    bool (*answer)(struct call *call));

/* What @caller may be told of the directory @node, and how old it is. Needs the tables' lock. */
bool outage_attributes(const struct fs *fs, const struct caller *caller, const struct node *node,
		       struct wire_attributes *attributes, uint64_t *age);
