/* The attributes that clients see. These may block, unless @quick turns that into -EAGAIN. */
#pragma once

#include "server/export/catalog.h"
#include "server/export/identity.h"

#define ROOT_INODE 1

struct description {
	struct wire_attributes attributes;
	struct statx status;
	struct volume volume;
};

/* Describes what the O_PATH descriptor @fd stands for: the export itself or a part of it. */
int describe(const struct export *export, int fd, bool quick, struct description *description);

/*
 * Completes describe(): clients check the mode alone, so it must grant nobody more than the file's
 * ACL does. That is found sooner through @open_fd, unless it is -1.
 */
void describe_access(struct wire_attributes *attributes, int fd, int open_fd);

/* Only as far as the identity. @inside, if given, may spare asking for the volume again. */
int describe_identity(const struct export *export, int fd, const struct description *inside,
		      bool quick, struct wire_identity *identity);

/* Describes @name in the open @directory, whose own description is @parent. */
int describe_entry(const struct export *export, int directory, const struct description *parent,
		   const char *name, struct wire_attributes *attributes);

/* The inode number that clients see for @inode of @volume. */
uint64_t describe_inode(const struct export *export, const struct volume *volume, uint64_t inode);

/* The directory of all exports, and a stream: neither has anything on a disk. */
void describe_root(struct wire_attributes *attributes);
void describe_stream(const struct export *export, struct wire_attributes *attributes);

/*
 * A path that leads to exactly what @fd stands for, even if that is a symlink; or to @name in it.
 */
struct fd_path {
	char text[32 + WIRE_NAME_MAX];
};
struct fd_path fd_path(int fd, const char *name);
