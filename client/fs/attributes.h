/* Attributes as the kernel gets them. */
#pragma once

#include "client/fs/state.h"

/*
 * The entry for what @name in @parent was at @asked_at, which the kernel may trust for less if that
 * was @age ago. With @name_lasts it may do so for the name too. Counts a lookup, and returns the
 * node or NULL.
 */
struct node *entry_fill(struct fs *fs, struct fuse_entry_out *entry, struct node *parent,
			const char *name, const struct wire_attributes *attributes,
			uint64_t asked_at, uint64_t age, bool name_lasts);
