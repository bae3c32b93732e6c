/*
 * What a mount's readers get and what they wait for, in all and by export, process and file. Each
 * worker keeps its own, and any thread may read them.
 */
#pragma once

#include "client/remote/queue.h"

struct mount_meter {
	MOUNT_COUNTERS(METRIC_COUNTER)
	struct tally served;
	tally_place exports[4096];
	tally_place threads[256], files[128]; /* tagged with the reader's user */
};

/* A file as the meter knows it. */
struct file_label {
	struct wire_identity identity;
	uint64_t lane;
	const char *path;
};

void mount_meter_destroy(struct mount_meter *meter);

/* A read has been answered. @thread is 0 outside our PID namespace. */
void meter_served(struct mount_meter *meter, const struct file_label *file, pid_t thread,
		  uid_t user, const struct outcome *outcome, uint64_t now);
void meter_fetched(struct mount_meter *meter, const struct file_label *file,
		   const struct request *request);
/* A reader has come for the last byte of what @request fetched ahead. */
void meter_consumed(struct mount_meter *meter, const struct file_label *file,
		    const struct request *request, uint64_t now);

/* The thread of a row in the table of threads. */
static inline pid_t meter_thread(uint64_t key)
{
	return (pid_t)(key >> 1 & INT32_MAX);
}
