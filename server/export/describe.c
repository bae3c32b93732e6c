/* Turns what statx says into what clients see. */
#include "server/export/describe.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "proto/base/hash.h"

/* Longer than the coarsest clock that a file system stamps its changes with. */
#define SETTLING_SECONDS 2
#define SECTOR_SIZE 512
#define ACL_NAME "system.posix_acl_access"

struct fd_path fd_path(int fd, const char *name)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d%s%s", fd, *name ? "/" : "", name);
	return path;
}

/* Within a volume this keeps numbers distinct; between volumes a clash takes a 64-bit accident. */
uint64_t describe_inode(const struct export *export, const struct volume *volume, uint64_t inode)
{
	return inode ^ hash64(volume ? volume->id : 0, export->name, strlen(export->name));
}

static uint32_t narrow_to_acl(int directory, const char *name, int open_fd, uint32_t mode)
{
	struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[256];
	} acl;
	unsigned mask = (mode & S_IRWXG) >> 3, group = mask, other = mode & S_IRWXO;
	ssize_t size;

	if (S_ISLNK(mode) || !(group | other))
		return mode;
	if (open_fd >= 0)
		size = fgetxattr(open_fd, ACL_NAME, &acl, sizeof(acl));
	else
		size = (*name ? lgetxattr : getxattr)(fd_path(directory, name).text, ACL_NAME, &acl,
						      sizeof(acl));
	if (size < 0 && (errno == ENODATA || errno == EOPNOTSUPP))
		return mode;
	if (size < (ssize_t)sizeof(acl.header))
		return mode & ~(S_IRWXG | S_IRWXO);

	for (size_t i = 0; i < (size - sizeof(acl.header)) / sizeof(acl.entries[0]); i++) {
		unsigned tag = le16toh(acl.entries[i].e_tag);
		unsigned allowed = le16toh(acl.entries[i].e_perm) & mask;

		if (tag == ACL_USER || tag == ACL_GROUP_OBJ)
			group &= allowed;
		if (tag == ACL_USER || tag == ACL_GROUP)
			other &= allowed;
	}
	return (mode & ~(S_IRWXG | S_IRWXO)) | group << 3 | other;
}

void describe_access(struct wire_attributes *attributes, int fd, int open_fd)
{
	attributes->mode = narrow_to_acl(fd, "", open_fd, attributes->mode);
}

static struct wire_time wire_time_of(const struct statx_timestamp *time)
{
	return (struct wire_time){ time->tv_sec, time->tv_nsec };
}

static int identify(const struct export *export, int directory, const char *name,
		    struct description *description)
{
	const struct statx *status = &description->status;
	struct evidence evidence;
	int error = 0;

	evidence.size = evidence.error = 0;
	evidence_add_text(&evidence, export->name);
	if (export->kind == EXPORT_DRIVE && S_ISBLK(status->stx_mode))
		identity_add_block_device(&evidence,
					  makedev(status->stx_rdev_major, status->stx_rdev_minor));
	else
		error = identity_add_file(&evidence, directory, name, status, &description->volume);
	description->attributes.identity = evidence_digest(&evidence);
	return error ?: evidence.error;
}

static int measure_block_device(int fd, struct wire_attributes *attributes)
{
	int device = open(fd_path(fd, "").text, O_RDONLY | O_CLOEXEC);
	off_t size = device < 0 ? -1 : lseek(device, 0, SEEK_END);

	if (device >= 0)
		close(device);
	attributes->size = size;
	attributes->blocks = size / SECTOR_SIZE;
	/* A drive that has died, or a loop device without its file, is there but has no size. */
	return size > 0 ? 0 : -EIO;
}

/* Needs the status and the volume of @description. */
static int fill_attributes(const struct export *export, int directory, const char *name,
			   struct description *description)
{
	struct wire_attributes *attributes = &description->attributes;
	const struct statx *status = &description->status;
	int error;

	*attributes = (struct wire_attributes){
		.inode = describe_inode(export, &description->volume, status->stx_ino),
		.size = status->stx_size,
		.blocks = status->stx_blocks,
		.accessed = wire_time_of(&status->stx_atime),
		.modified = wire_time_of(&status->stx_mtime),
		.changed = wire_time_of(&status->stx_ctime),
		.links = status->stx_nlink,
		.owner = status->stx_uid,
		.group = status->stx_gid,
	};
	error = identify(export, directory, name, description);
	if (error)
		return error;

	if (export->kind == EXPORT_DRIVE) {
		attributes->mode = S_IFREG | S_IRUSR;
		attributes->links = 1;
		attributes->flags = WIRE_DRIVE;
		if (S_ISBLK(status->stx_mode))
			return measure_block_device(directory, attributes);
		return S_ISREG(status->stx_mode) ? 0 : -EIO;
	}
	attributes->mode = status->stx_mode;
	attributes->device_major = status->stx_rdev_major;
	attributes->device_minor = status->stx_rdev_minor;
	return 0;
}

/* The clock is read before the file, or a change in between would count as old. */
static bool settled(const struct timespec *before, const struct statx_timestamp *changed)
{
	int64_t limit = before->tv_sec - SETTLING_SECONDS;

	return changed->tv_sec < limit ||
	       (changed->tv_sec == limit && changed->tv_nsec < before->tv_nsec);
}

static int find_volume(int fd, const struct description *near, bool quick,
		       struct description *description)
{
	const struct statx *status = &description->status;

	if (near && near->volume.device == makedev(status->stx_dev_major, status->stx_dev_minor)) {
		description->volume = near->volume;
		return 0;
	}
	return fd < 0 ? -EXDEV : identity_of_volume(fd, status, quick, &description->volume);
}

int describe(const struct export *export, int fd, bool quick, struct description *description)
{
	struct timespec before;
	int error;

	clock_gettime(CLOCK_REALTIME, &before);
	error = identity_statx(fd, "", quick ? AT_STATX_DONT_SYNC : 0, &description->status);
	if (!error && quick && S_ISBLK(description->status.stx_mode))
		error = -EAGAIN;
	error = error ?: find_volume(fd, NULL, quick, description);
	error = error ?: fill_attributes(export, fd, "", description);
	if (!error && export->kind == EXPORT_TREE &&
	    settled(&before, &description->status.stx_ctime))
		description->attributes.flags |= WIRE_SETTLED;
	return error;
}

int describe_identity(const struct export *export, int fd, const struct description *inside,
		      bool quick, struct wire_identity *identity)
{
	struct description description;
	int error = identity_statx(fd, "", quick ? AT_STATX_DONT_SYNC : 0, &description.status);

	error = error ?: find_volume(fd, inside, quick, &description);
	error = error ?: identify(export, fd, "", &description);
	if (!error)
		*identity = description.attributes.identity;
	return error;
}

int describe_entry(const struct export *export, int directory, const struct description *parent,
		   const char *name, struct wire_attributes *attributes)
{
	struct description description;
	int error = identity_statx(directory, name, 0, &description.status), fd;

	if (error)
		return error;
	if (!find_volume(-1, parent, false, &description)) {
		error = fill_attributes(export, directory, name, &description);
	} else {
		fd = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
		if (fd < 0)
			return -errno;
		error = describe(export, fd, false, &description);
		close(fd);
	}
	if (error)
		return error;
	*attributes = description.attributes;
	attributes->mode = narrow_to_acl(directory, name, -1, attributes->mode);
	return 0;
}

static void describe_made_up(struct wire_attributes *attributes, uint64_t inode, uint32_t mode)
{
	static _Atomic time_t first_asked;
	struct wire_time birth = { 0 };

	atomic_compare_exchange_strong(&first_asked, &(time_t){ 0 }, time(NULL));
	birth.seconds = first_asked;
	*attributes = (struct wire_attributes){
		.inode = inode,
		.mode = mode,
		.links = 1,
		.accessed = birth,
		.modified = birth,
		.changed = birth,
	};
	memcpy(&attributes->identity, &inode, sizeof(inode));
}

void describe_root(struct wire_attributes *attributes)
{
	describe_made_up(attributes, ROOT_INODE, S_IFDIR | 0555);
}

void describe_stream(const struct export *export, struct wire_attributes *attributes)
{
	describe_made_up(attributes, describe_inode(export, NULL, 0), S_IFIFO | S_IRUSR);
	attributes->flags = WIRE_STREAM;
}
