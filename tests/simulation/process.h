/* Simulated threads: each has a stack of its own, and runs until it waits, on the world's clock. */
#pragma once

#include "tests/simulation/world.h"

/* A process that stalls does so for up to @longest_stall. */
void processes_begin(uint64_t longest_stall);
/* Runs the world until all have returned. */
void processes_end(void);

void process_start(void (*run)(void *argument), void *argument);
/* These three are for a process alone: whatever runs on a loop must never wait. */
void process_sleep(uint64_t time);
void process_park(void);
/* A place where the scheduler may take the processor away. Outside a process it does nothing. */
void process_may_stall(void);
/* All that are parked go on, each after a stall. */
void processes_wake(void);

#define process_await(condition) \
	while (!(condition))     \
	process_park()
/* False on a loop. */
bool process_is_running(void);
