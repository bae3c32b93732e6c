/* The attributes that clients see. These may block, unless @quick turns that into -EAGAIN. */
#pragma once

#include "server/export/catalog.h"
#include "server/export/permissions.h"

#define ROOT_INODE 1

struct description {
	struct wire_attributes attributes;
	struct statx status;
	struct volume volume;
	uint64_t export_id;
	bool left_alone; /* long enough for any further change to show in its times */
};

/* Describes what @fd stands for, the export itself or a part of it, but for its permissions. */
int describe(const struct export *export, int fd, bool quick, struct description *description);

/*
 * Completes describe() for a client with these @capabilities, and brings it up to date. @payload,
 * if given, gets the extended attributes that go with the result.
 */
int describe_access(const struct file_at *file, uint32_t capabilities,
		    struct xattr_payload *payload, struct description *description);

struct digests {
	uint64_t permissions, attributes;
};

/* Only the digests, of the directory at @path from @base, which has @status. */
int describe_digests(const struct export *export, int base, const char *path,
		     const struct statx *status, const struct volume *likely, bool quick,
		     struct digests *digests);

/* Only as far as the identity and the status. @inside, if given, may spare asking for the volume.
 */
int describe_identity(const struct export *export, int fd, const struct description *inside,
		      bool quick, struct description *description);

/* Describes @name in the open @directory, whose own description is @parent. */
int describe_entry(const struct export *export, int directory, const struct description *parent,
		   const char *name, uint32_t capabilities, struct wire_attributes *attributes);

/* wire_version() of the open file @fd, or 0. */
uint64_t describe_version(int fd);

/* The inode number that clients see for @inode of @volume. */
uint64_t describe_inode(const struct export *export, const struct volume *volume, uint64_t inode);

/* The directory of all exports, and a stream: neither has anything on a disk. */
void describe_root(uint32_t capabilities, struct wire_attributes *attributes);
void describe_stream(const struct export *export, uint32_t capabilities,
		     struct wire_attributes *attributes);
