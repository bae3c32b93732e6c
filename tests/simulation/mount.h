/* A simulated mount of the folder "live", for scenes that are played on it. */
#pragma once

#include "proto/base/macros.h"

/* Runs the process @start, and all that it starts, to their end. @options beat the random ones. */
void mount_run(const char *options, void (*start)(void *), uint64_t longest_stall);
/* For that long, the server takes nothing for settled. */
void mount_note_change(uint64_t settling_time);
