/*
 * What is known of directories whose ctime has settled. Each open looks at the directories above
 * its file, and with this one statx() for each is enough. Any thread may call.
 */
#pragma once

#include "server/export/identity.h"
#include "server/export/xattrs.h"

struct memo {
	struct wire_identity identity;
	struct xattr_summary xattrs;
};

/* @status must be settled. Anything but a directory on a local file system is passed over. */
void memo_store(uint64_t export_id, const struct volume *volume, const struct statx *status,
		const struct memo *memo);
bool memo_find(uint64_t export_id, const struct volume *volume, const struct statx *status,
	       struct memo *memo);
