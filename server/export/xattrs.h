/* A file's extended attributes, ACLs included. Any thread may call. */
#pragma once

#include "proto/wire.h"

/* @name in the directory @fd, or what @fd stands for if that is "". No symlink is followed. */
struct file_at {
	int fd;
	const char *name;
	bool opened; /* @fd is that file and not O_PATH, which saves a walk through /proc */
};

/* What the attributes mean for a description. All zero for a file that has none. */
struct xattr_summary {
	uint64_t acl_digest; /* of the access ACL */
	uint32_t flags;      /* WIRE_HAS_XATTRS and WIRE_HAS_ACL */
	/* The rights that the ACL withholds from some member of the group, and from some other. */
	uint8_t group_lacks, others_lack;
	bool names_somebody;
	bool acl_unknown;
};

/* The data of an XATTRS reply. */
struct xattr_payload {
	char *bytes;
	uint32_t capacity, length;
};

/* Fails only if there is a @payload and that cannot be filled; -ENAMETOOLONG for want of room. */
int xattrs_read(const struct file_at *file, struct xattr_payload *payload,
		struct xattr_summary *summary);
