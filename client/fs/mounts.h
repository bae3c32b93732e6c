/* What forgetting names needs of the kernel's tables of mounts. These block. */
#pragma once

#include <sys/types.h>

#include "proto/base/macros.h"

/* The last names in the paths of all mounts and their sources, in each namespace that /proc shows.
 */
struct mounted_names {
	void *tree;
};

/* Destroy them only after success. */
int mounted_names_gather(struct mounted_names *names);
/* This one does not block. */
bool mounted_names_have(const struct mounted_names *names, const char *name);
void mounted_names_destroy(struct mounted_names *names);

/* Has the kernel drop all unused names of the Penstock mount with @device. False if it cannot. */
bool mounts_shrink(dev_t device);
