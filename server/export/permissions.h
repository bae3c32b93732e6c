/*
 * Who may do what with a file: its mode, owner, group and ACL, as they were at one moment.
 * Any thread may call.
 */
#pragma once

#include "server/export/identity.h"
#include "server/export/xattrs.h"

/*
 * Reads the attributes that go with @status, and brings that up to date. @settled says that any
 * change since @status must show in the ctime. If the two will not hold still, the ACL counts as
 * unknown. -ESTALE if @file has come to name another file.
 */
int permissions_read(const struct file_at *file, struct statx *status, bool settled,
		     struct xattr_payload *payload, struct xattr_summary *summary);

/* Completes the mode, the flags and the permissions for a client with these @capabilities. */
void permissions_show(struct wire_attributes *attributes, const struct xattr_summary *summary,
		      uint32_t capabilities);
