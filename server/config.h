/* The config file: [server] with the names of the flags, and [export NAME] with path and key. */
#pragma once

#include "server/settings.h"

/* Adds what the file says to @settings. A failure starts with the file and the line. */
int config_read(struct settings *settings, const char *path, struct failure *failure);
