/* The threads of a mount: one for each worker of its file system. The main thread calls these. */
#pragma once

#include "client/fuse/channel.h"

struct threads {
	struct worker_thread *all;
	unsigned count;
	struct loop *main_loop; /* stopped at an unmount */

	/*
	 * With so few cores that it has none of its own, the second worker still pays where there
	 * is much to copy. Waking it for small requests only costs, so it serves only amid large
	 * reads.
	 */
	struct worker_thread *spare; /* or NULL */
	atomic_bool spare_on_duty, spare_wanted;
	struct task spare_call;
	struct timer spare_review;
};

/* How many workers @options ask for, or suit this machine. */
unsigned threads_choose(const struct options *options, bool *last_is_spare);
/* Stop them even if this fails. Destroy them after the file system. */
int threads_start(struct threads *threads, struct fs *fs, int fd, bool last_is_spare,
		  struct failure *failure);
void threads_stop(struct threads *threads);
void threads_destroy(struct threads *threads);
