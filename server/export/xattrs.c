/* One listxattr() tells whether there is anything more to ask. */
#include "server/export/xattrs.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "proto/base/hash.h"
#include "server/export/fd_path.h"

/* The kernel allocates as much as it is offered room for, so the first try offers little. */
struct answer {
	char *bytes;
	size_t size;
	char few[1024];
};

/* The value of @name, or the list of names if that is NULL. */
static ssize_t call(const struct file_at *file, const char *name, char *bytes, size_t size)
{
	struct fd_path path;

	if (file->opened)
		return name ? fgetxattr(file->fd, name, bytes, size)
			    : flistxattr(file->fd, bytes, size);
	path = fd_path(file->fd, file->name);
	if (name)
		return (*file->name ? lgetxattr : getxattr)(path.text, name, bytes, size);
	return (*file->name ? llistxattr : listxattr)(path.text, bytes, size);
}

/* Release @answer whatever this returns. */
static int ask(const struct file_at *file, const char *name, struct answer *answer)
{
	ssize_t size = call(file, name, answer->few, sizeof(answer->few));

	answer->bytes = answer->few;
	if (size < 0 && errno == ERANGE) {
		answer->bytes = malloc(WIRE_XATTR_VALUE_MAX);
		size = answer->bytes ? call(file, name, answer->bytes, WIRE_XATTR_VALUE_MAX) : -1;
	}
	answer->size = MAX(size, 0);
	return size < 0 ? -errno : 0;
}

static void release(struct answer *answer)
{
	if (answer->bytes != answer->few)
		free(answer->bytes);
}

static int append(struct xattr_payload *payload, const char *name, const struct answer *value)
{
	struct wire_xattr xattr = { name, strlen(name), value->bytes, value->size };

	if (WIRE_XATTR_SIZE + xattr.name_length + value->size > payload->capacity - payload->length)
		return -ENAMETOOLONG;
	payload->length += wire_encode_xattr(payload->bytes + payload->length, &xattr);
	return 0;
}

static void summarize_acl(const struct answer *acl, struct xattr_summary *summary)
{
	struct posix_acl_xattr_entry entry;

	summary->flags |= WIRE_HAS_XATTRS | WIRE_HAS_ACL;
	summary->acl_digest = hash64(1, acl->bytes, acl->size);
	for (size_t at = sizeof(struct posix_acl_xattr_header); at + sizeof(entry) <= acl->size;
	     at += sizeof(entry)) {
		unsigned tag, lacks;

		memcpy(&entry, acl->bytes + at, sizeof(entry));
		tag = le16toh(entry.e_tag);
		lacks = ~le16toh(entry.e_perm) & S_IRWXO;
		if (tag == ACL_USER || tag == ACL_GROUP_OBJ)
			summary->group_lacks |= lacks;
		if (tag == ACL_USER || tag == ACL_GROUP) {
			summary->others_lack |= lacks;
			summary->names_somebody = true;
		}
	}
}

static int read_access_acl(const struct file_at *file, struct xattr_payload *payload,
			   struct xattr_summary *summary)
{
	struct answer acl;
	int error = ask(file, WIRE_ACCESS_ACL, &acl);

	if (error == -ENODATA || error == -EOPNOTSUPP) {
		error = 0;
	} else if (error || acl.size < sizeof(struct posix_acl_xattr_header)) {
		summary->acl_unknown = true;
		error = 0;
	} else {
		summarize_acl(&acl, summary);
		error = payload ? append(payload, WIRE_ACCESS_ACL, &acl) : 0;
	}
	release(&acl);
	return error;
}

/* One that has gone since it was listed is left out, like one that we may not read. */
static int copy_value(const struct file_at *file, const char *name, struct xattr_payload *payload)
{
	struct answer value;
	int error = ask(file, name, &value) ?: append(payload, name, &value);

	release(&value);
	if (error == -ENODATA || error == -EACCES || error == -EPERM || error == -EOPNOTSUPP)
		return 0;
	return error == -E2BIG ? -ENAMETOOLONG : error;
}

/* The name after @name, or the first if that is NULL. The kernel terminates each. */
static const char *next_name(const struct answer *names, const char *name)
{
	name = name ? name + strlen(name) + 1 : names->bytes;
	return name < names->bytes + names->size ? name : NULL;
}

static bool is_listed(const struct answer *names, const char *wanted)
{
	for (const char *name = NULL; (name = next_name(names, name));) {
		if (!strcmp(name, wanted))
			return true;
	}
	return false;
}

static int read_listed(const struct file_at *file, const struct answer *names,
		       struct xattr_payload *payload, struct xattr_summary *summary)
{
	int error = 0;

	if (is_listed(names, WIRE_ACCESS_ACL))
		error = read_access_acl(file, payload, summary);
	if (!error && is_listed(names, WIRE_DEFAULT_ACL)) {
		summary->flags |= WIRE_HAS_XATTRS | WIRE_HAS_ACL;
		error = payload ? copy_value(file, WIRE_DEFAULT_ACL, payload) : 0;
	}
	for (const char *name = NULL; !error && (name = next_name(names, name));) {
		if (!wire_xattr_served(name, strlen(name)) || !strcmp(name, WIRE_ACCESS_ACL) ||
		    !strcmp(name, WIRE_DEFAULT_ACL))
			continue;
		summary->flags |= WIRE_HAS_XATTRS;
		error = payload ? copy_value(file, name, payload) : 0;
	}
	return error;
}

/* A file whose attributes cannot be listed may have an ACL all the same. */
static int read_unlisted(const struct file_at *file, int list_error, struct xattr_payload *payload,
			 struct xattr_summary *summary)
{
	if (list_error == -E2BIG)
		summary->flags |= WIRE_HAS_XATTRS;
	if (payload && list_error != -EOPNOTSUPP)
		return list_error == -E2BIG ? -ENAMETOOLONG : list_error;
	return read_access_acl(file, payload, summary);
}

int xattrs_read(const struct file_at *file, struct xattr_payload *payload,
		struct xattr_summary *summary)
{
	struct answer names;
	int error = ask(file, NULL, &names);

	*summary = (struct xattr_summary){};
	if (payload)
		payload->length = 0;
	error = error ? read_unlisted(file, error, payload, summary)
		      : read_listed(file, &names, payload, summary);
	release(&names);
	return error;
}
