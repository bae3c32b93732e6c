/* Reading exports and keys again while the server runs. For the main thread. */
#pragma once

#include "server/server.h"

/* If a reload is under way, another follows it. */
void reload_start(struct server *server);
/* Call before the server is destroyed. False if a hung drive keeps a reload from ending. */
bool reload_await(struct server *server);
