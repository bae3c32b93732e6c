/* All that the mount says to the kernel. Any thread may call. */
#pragma once

#include <linux/fuse.h>
#include <sys/uio.h>

#include "proto/base/macros.h"

#define REPLY_PARTS_MAX 4
#define USER_UNKNOWN ((uid_t)-1)

/* The way to the kernel: /dev/fuse, or a model of it. */
struct channel {
	/* One whole message. Returns 0 or a negative errno. */
	int (*send)(struct channel *channel, unsigned descriptor, const struct iovec *parts,
		    int count);
	/* For a caller that has a place. */
	void (*answered)(struct channel *channel, unsigned place);
	unsigned descriptors; /* numbered from 0; a reply must take the one that its request took */
};

/* A request of the kernel, and who waits behind it. */
struct caller {
	uint64_t unique;
	uint64_t arrived_at;
	pid_t thread; /* 0 outside our PID namespace */
	uid_t user;   /* USER_UNKNOWN on a mount that allows ID mapping */
	unsigned descriptor;
	unsigned place; /* where the channel keeps the request until it is answered, or 0 */
};

/* From /proc if need be. Only while the caller waits. */
uid_t caller_user(const struct caller *caller);

void reply_parts(struct channel *channel, const struct caller *caller, const struct iovec *parts,
		 unsigned count);
void reply_data(struct channel *channel, const struct caller *caller, const void *data,
		size_t size);
/* @error is 0 or a negative errno. */
void reply_error(struct channel *channel, const struct caller *caller, int error);
/* Whether the kernel still waits for this answer. If so, it repeats any INTERRUPT about it. */
bool reply_is_awaited(struct channel *channel, const struct caller *caller);
/* Has the kernel send this INTERRUPT again, unless the interrupted request has its answer. */
void reply_interrupt_later(struct channel *channel, const struct caller *caller);

/*
 * Makes the kernel ask for the attributes and ACLs again, and drop those of all replies that it has
 * asked for so far (fuse_reverse_inval_inode() raises attr_version). This does not wait.
 */
void notify_expire(struct channel *channel, uint64_t node);
/*
 * These two wait for every READ of their pages, so only a thread that owes none may call. The first
 * also expires the node, and so does the second if it makes the file longer.
 */
void notify_drop_pages(struct channel *channel, uint64_t node, uint64_t from);
int notify_store(struct channel *channel, uint64_t node, uint64_t offset, const void *data,
		 size_t size);
/* Makes the kernel look @name up again. This waits for every lookup and listing in @parent. */
void notify_expire_name(struct channel *channel, uint64_t parent, const char *name);
/* Likewise, but the kernel drops the name, even if it is in use, and all mounts on it. */
void notify_drop_name(struct channel *channel, uint64_t parent, const char *name);
/* Has it forget those @nodes that are not in use. This may wait. -EINVAL before Linux 6.18. */
int notify_prune(struct channel *channel, const uint64_t *nodes, unsigned count);
