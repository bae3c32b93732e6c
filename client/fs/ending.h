/*
 * Whether a READ for the page cache may say that its file has been cut. Pure policy.
 *
 * The kernel fills a short reply up with zeros, and hides those by lowering the file's size. But it
 * leaves the size alone if it has taken one from any other reply since it asked, and then readers
 * get the zeros. Where that may be so, the READ has to fail.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The largest size that the kernel may have heard lately. All zeros is the start. */
struct ending {
	uint64_t size, told_at;
	pid_t safe_for; /* who cannot ask before the kernel has taken it; 0: all, -1: none */
};

/* A reply with @size is about to go to @thread, which is 0 if that is not known. */
void ending_told(struct ending *ending, uint64_t size, pid_t thread, uint64_t now);
/* Notifications set the size by @until, and void the replies that the kernel has yet to take. */
void ending_forced(struct ending *ending, uint64_t size, uint64_t until);

/* Whether the kernel had taken all of that when @thread sent a READ that came at @asked_at. */
bool ending_was_taken(const struct ending *ending, pid_t thread, uint64_t asked_at);
