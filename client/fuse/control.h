/*
 * The socket on which a keeper takes remounts. The request is a message with the options and the
 * descriptor of a program; the answer says how it went.
 */
#pragma once

#include <sys/types.h>

#include "proto/base/log.h"

/* A socket, or a negative errno. */
int control_listen(dev_t device);
/* Likewise. Only root and our own user get through. */
int control_accept(int listener);

/*
 * Likewise. -ENOTTY if @device is not that of a Penstock mount, -EPERM if the mount is another
 * user's, and -ENOENT if no keeper of it listens in this network namespace.
 */
int control_connect(dev_t device);
