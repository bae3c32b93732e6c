/* The life of a serving process, from the moment that it has a client. */
#pragma once

#include "client/fuse/role.h"
#include "client/fuse/worker.h"

struct mount {
	struct role *role;
	struct terms *terms; /* in the estate; they may have yet to come into force */
	struct fs fs;
	struct device device;
	struct threads threads;

	/* The main thread's. */
	struct loop loop;
	struct timer watchdog, takeover;
	struct task roused;
	struct watch signals;
};

/* It has yet to get a client and a file system. */
int mount_init(struct mount *mount, struct role *role, struct failure *failure);
void mount_destroy(struct mount *mount);

/* Writes down what a successor needs, for a mount with those @options. */
void mount_note_terms(struct mount *mount, struct terms *terms, const char *options);

/*
 * For the process at the helm. Calls @ready once requests are answered, and returns when the mount
 * has ended, or with an error if this process cannot serve it.
 */
int mount_serve(struct mount *mount, void (*ready)(struct role *role), struct failure *failure);
