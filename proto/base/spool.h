/*
 * The process's one queue of log lines, and the thread that waits for whoever takes them. Lines
 * that find no room are dropped, and a line in their place says how many. Any thread may call.
 */
#pragma once

#define SPOOL_LINE_MAX 4096 /* with its terminator */

/* Once only. @print runs on the spool's thread, and may block. */
int spool_start(void (*print)(const char *line));
void spool_add(const char *line);
/* Waits until all lines are printed, but not for a reader that has stopped. */
void spool_flush(void);
