/* Where systemd runs, a mount leaves the cgroup of its caller, whose end would kill all of it. */
#pragma once

#include <stdbool.h>

/* For the process that was started. False also if the unit is there to run this very command. */
bool scope_is_anothers(void);
/* Moves to a new scope with the same memory limit. If that fails, it says so and stays. */
void scope_enter_own(void);
