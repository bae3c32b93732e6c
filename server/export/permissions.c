/* No call gives the mode and the ACL together, so the ACL is read between two looks at the mode. */
#include "server/export/permissions.h"

#include <errno.h>

#define ROUNDS_MAX 8

static bool same_mode_and_owner(const struct statx *one, const struct statx *other)
{
	return one->stx_mode == other->stx_mode && one->stx_uid == other->stx_uid &&
	       one->stx_gid == other->stx_gid;
}

static bool same_ctime(const struct statx *one, const struct statx *other)
{
	return one->stx_ctime.tv_sec == other->stx_ctime.tv_sec &&
	       one->stx_ctime.tv_nsec == other->stx_ctime.tv_nsec;
}

/*
 * A fresh ctime proves nothing: it may hide a second change within the clock's tick, and it moves
 * all the time in a file that is being written. Such a file has to look the same twice in a row.
 */
int permissions_read(const struct file_at *file, struct statx *status, bool settled,
		     struct xattr_payload *payload, struct xattr_summary *summary)
{
	uint64_t earlier_acl = 0;
	bool held_earlier = false;

	for (unsigned round = 0; round < ROUNDS_MAX; round++) {
		struct statx before = *status;
		int error = xattrs_read(file, payload, summary)
				    ?: identity_statx(file->fd, file->name, 0, status);
		bool held;

		if (error)
			return error;
		if (*file->name && status->stx_ino != before.stx_ino)
			return -ESTALE;
		held = same_mode_and_owner(&before, status);
		settled &= same_ctime(&before, status);
		if (held && (settled || (held_earlier && summary->acl_digest == earlier_acl)))
			return 0;
		held_earlier = held;
		earlier_acl = summary->acl_digest;
	}
	summary->acl_unknown = true;
	return 0;
}

/* For clients that check the mode alone. With an ACL, the mode's group bits are the mask. */
static uint32_t narrow_to_acl(uint32_t mode, const struct xattr_summary *summary)
{
	unsigned mask = (mode & S_IRWXG) >> 3;
	unsigned masked = summary->names_somebody ? ~mask & S_IRWXO : 0;

	return mode & ~(summary->group_lacks << 3 | summary->others_lack | masked);
}

void permissions_show(struct wire_attributes *attributes, const struct xattr_summary *summary,
		      uint32_t capabilities)
{
	/* The kernel consults no ACL where the group bits are 0, so this denies whoever it names.
	 */
	if (summary->acl_unknown && !S_ISLNK(attributes->mode))
		attributes->mode &= ~(S_IRWXG | S_IRWXO);
	if (capabilities & WIRE_CAN_VOUCH) {
		uint64_t digest = wire_mix(summary->acl_digest, attributes->mode);

		attributes->permissions =
			wire_mix(digest, (uint64_t)attributes->owner << 32 | attributes->group);
	}
	if (capabilities & WIRE_CAN_XATTRS)
		attributes->flags |= summary->flags;
	else
		attributes->mode = narrow_to_acl(attributes->mode, summary);
}
