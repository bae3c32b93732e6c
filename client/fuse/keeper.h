/* The keeper holds a mount while no process serves it, starts the next, and takes remounts. */
#pragma once

#include "client/fuse/role.h"

/*
 * For the process that has the keeper's seat, once the mount is up. Calls @ready when it takes
 * remounts, and returns when the mount has ended.
 */
int keeper_run(struct role *role, void (*ready)(struct role *role), struct failure *failure);
