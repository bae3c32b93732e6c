/* The threads of a mount: one for each worker of its file system. The main thread calls these. */
#pragma once

#include "client/fuse/channel.h"

struct threads {
	struct worker_thread *all;
	unsigned count;
	struct journal *journal;
	pthread_mutex_t gate;   /* none runs unless all have started */
	struct loop *main_loop; /* stopped at an unmount */
};

/* Gives them the requests that were inherited first. Each holds one of the @oars while it runs. */
int threads_start(struct threads *threads, struct fs *fs, struct device *device,
		  pthread_mutex_t *oars, struct failure *failure);
void threads_stop(struct threads *threads);
