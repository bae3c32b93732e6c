/* A mount's state and counters as JSON, which an ioctl on any of its directories reads in pages. */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/types.h>

struct mount;

struct report_page {
	uint32_t offset; /* in: where in the text to start */
	char text[8188]; /* out: terminated, and empty past the end */
};

#define REPORT_SIZE_MAX (1 << 20)
#define REPORT_IOCTL _IOWR(0xb9, 0x74, struct report_page)

/* Allocated text, or NULL. Only root and the mount's owner see others' processes and files. */
char *report_create(struct mount *mount, uid_t viewer);
