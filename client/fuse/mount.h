/* The life of a mount. */
#pragma once

#include "client/remote/client.h"

/*
 * Mounts @client at @directory, calls @ready once the mount is usable, and serves it until it is
 * unmounted or SIGTERM, SIGINT or SIGHUP comes.
 */
int mount_run(struct client *client, const char *directory, void (*ready)(void),
	      struct failure *failure);
