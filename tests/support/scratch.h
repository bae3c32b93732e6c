/* A temporary folder, which is the working directory from the first call until the exit. */
#pragma once

#include <sys/types.h>

void scratch_enter(void);
/* Puts a new file in the place of @name. */
void scratch_write(const char *name, const void *bytes, size_t size, mode_t mode);
