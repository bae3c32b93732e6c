/* What the serving process does so that there is always a keeper, and that the keeper sees it die.
 */
#pragma once

#include "client/fuse/holdings.h"

/* Starts a keeper whenever there is none, until the mount or this process ends. */
int guard_start(const struct holdings *holdings);
