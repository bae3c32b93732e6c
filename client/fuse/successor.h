/* A process that a mount has started, to serve it or to keep it. */
#pragma once

/* Exits if the arguments are those of a role. */
void successor_run_if_asked(int count, char **arguments);
