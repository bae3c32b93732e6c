/* Keeps systemd informed, if it started the server and libsystemd is built in. Main thread only. */
#pragma once

#include "server/server.h"

/* Says that the server is ready, and from then on that it is alive. */
void service_start(struct server *server);
void service_stop(void);
