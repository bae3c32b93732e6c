/* A mount's state and counters as JSON, which an ioctl on any of its directories reads in pages. */
#pragma once

#include <fcntl.h>
#include <stdint.h>
#include <sys/ioctl.h>

struct caller;
struct fs;

struct report_page {
	uint32_t offset; /* in: where in the text to start */
	char text[8188]; /* in: the token, if known; out: terminated, and empty past the end */
};

#define REPORT_SIZE_MAX (1 << 20)
/* After ESTALE, start again: the text that the first page began is gone. */
#define REPORT_IOCTL _IOWR(0xb9, 0x74, struct report_page)
/* The root, opened with this, does not wait for the server. */
#define REPORT_OPEN_FLAG O_DSYNC
/* The kernel gives this attribute to root alone, who so proves itself where we cannot see it. */
#define REPORT_TOKEN "trusted.penstock.token"

/* Allocated text, or NULL. Only root and the mount's owner see others' processes and files. */
char *report_create(struct fs *fs, const struct caller *caller, const char *token);
