/* The threads of a mount. The main thread calls these, in this order. */
#pragma once

#include "client/fuse/mount.h"

/* Makes and connects their queues. Destroy the workers even if this fails. */
int workers_create(struct mount *mount, unsigned count, bool last_is_spare,
		   struct failure *failure);
int workers_start(struct mount *mount, struct failure *failure);
void workers_stop(struct mount *mount);
/* No FUSE request may be pending. */
void workers_destroy(struct mount *mount);

/* A large read has come. Any worker may call. */
void workers_call_spare(struct mount *mount);
