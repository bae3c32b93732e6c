/* What penstock remount and mount -o remount have in common. */
#pragma once

#include "client/remote/options.h"

/* Hands the mount at @directory to this program, with @options in place of its own of that name. */
int remounting_run(const char *directory, const struct options *options, struct failure *failure);
