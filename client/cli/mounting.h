/* What penstock mount and mount.penstock have in common. */
#pragma once

#include "client/remote/options.h"

enum mounting_mode {
	MOUNTING_FOREGROUND,
	MOUNTING_BACKGROUND,
	MOUNTING_DAEMON /* it also leaves its caller's cgroup, where systemd allows that */
};

/*
 * In the foreground this returns when the mount has ended. Otherwise it forks, and returns twice:
 * in the caller once the mount is usable, and in the child when it has ended. Only one of the two
 * describes a failure; the other leaves the text empty.
 */
int mounting_run(const char *source, const char *directory, const struct options *options,
		 enum mounting_mode mode, struct failure *failure);
