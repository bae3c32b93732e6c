/* The first two processes of a mount. */
#pragma once

#include "client/fuse/role.h"

struct founding {
	const char *source, *directory;
	const struct options *options;
	bool logs_to_syslog;
	/* Called in each of the two once the mount is usable; last in the @keeper. */
	void (*ready)(bool keeper);
};

/*
 * Forks a process that waits for the server, mounts and serves. This one is its keeper, and returns
 * when the mount has ended. It must have no other thread.
 */
int founder_run(const struct founding *founding, struct failure *failure);
