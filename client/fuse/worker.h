/* The threads of a mount: one for each worker of its file system. The main thread calls these. */
#pragma once

#include "client/fuse/channel.h"

struct threads {
	struct worker_thread *all;
	unsigned count;
	struct loop *main_loop; /* stopped at an unmount */
};

/* Stop them even if this fails.  */
int threads_start(struct threads *threads, struct fs *fs, const struct device *device,
		  struct failure *failure);
void threads_stop(struct threads *threads);
