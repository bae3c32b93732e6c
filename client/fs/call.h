/* A call is a FUSE request, other than READ, that takes a round trip to the server. */
#pragma once

#include "client/fs/resize.h"
#include "client/fuse/mount.h"

struct call {
	struct request request;
	struct inode *inode;
	/* Must answer @fuse_request. Not called if the watchdog has. */
	void (*answer)(struct call *call, fuse_req_t fuse_request);
	uint64_t sent_at;

	/* For the operations to use as they like. */
	struct fuse_file_info info;
	struct resize resize;
	size_t size;
	off_t offset;
	int variant;

	atomic_uint references; /* answer() may add one, to keep the reply and its data */
	struct pending pending;
	struct claim claim;
	struct slot *slot;
	char path[];
};

/*
 * A call about @inode, or about @name in it. The server will check that the path still leads to the
 * inode; only the root follows its path. Returns NULL if it has had to answer with an error.
 */
struct call *call_create(fuse_req_t request, enum wire_operation operation, struct inode *inode,
			 const char *name,
			 void (*answer)(struct call *call, fuse_req_t fuse_request));

/* Waits for a slot first if call->request.length is set. */
void call_start(struct call *call, fuse_req_t request);
/* Goes without data if no slot is to be had at once. */
void call_start_now(struct call *call, fuse_req_t request);
/* On any worker. */
void call_release(struct call *call);
