/* Turns what statx says into what clients see. */
#include "server/export/describe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#include "proto/base/hash.h"
#include "server/export/fd_path.h"
#include "server/export/memo.h"

/* Longer than the coarsest clock that a file system stamps its changes with. */
#define SETTLING_SECONDS 2
#define SECTOR_SIZE 512

static const struct xattr_summary no_xattrs;

/* Within a volume this keeps numbers distinct; between volumes a clash takes a 64-bit accident. */
uint64_t describe_inode(const struct export *export, const struct volume *volume, uint64_t inode)
{
	return inode ^ hash64(volume ? volume->id : 0, export->name, strlen(export->name));
}

static struct wire_time wire_time_of(const struct statx_timestamp *time)
{
	return (struct wire_time){ time->tv_sec, time->tv_nsec };
}

static void copy_status(struct wire_attributes *attributes, const struct statx *status)
{
	attributes->size = status->stx_size;
	attributes->blocks = status->stx_blocks;
	attributes->accessed = wire_time_of(&status->stx_atime);
	attributes->modified = wire_time_of(&status->stx_mtime);
	attributes->changed = wire_time_of(&status->stx_ctime);
	attributes->mode = status->stx_mode;
	attributes->links = status->stx_nlink;
	attributes->owner = status->stx_uid;
	attributes->group = status->stx_gid;
}

uint64_t describe_version(int fd)
{
	struct wire_attributes attributes;
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_MTIME | STATX_CTIME, &status))
		return 0;
	copy_status(&attributes, &status);
	return wire_version(&attributes);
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
	};
	description->export_id = export->id;
	copy_status(attributes, status);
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

static bool lies_on(const struct statx *status, const struct volume *volume)
{
	return volume->device == makedev(status->stx_dev_major, status->stx_dev_minor);
}

static int find_volume(int fd, const struct description *near, bool quick,
		       struct description *description)
{
	if (near && lies_on(&description->status, &near->volume)) {
		description->volume = near->volume;
		return 0;
	}
	return identity_of_volume(fd, &description->status, quick, &description->volume);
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
	description->left_alone = !error && settled(&before, &description->status.stx_ctime);
	if (description->left_alone && export->kind == EXPORT_TREE)
		description->attributes.flags |= WIRE_SETTLED;
	return error;
}

static int read_permissions(const struct file_at *file, struct xattr_payload *payload,
			    struct description *description, struct xattr_summary *summary)
{
	struct wire_attributes *attributes = &description->attributes;
	uint64_t version = wire_version(attributes);
	int error = permissions_read(file, &description->status, attributes->flags & WIRE_SETTLED,
				     payload, summary);

	if (error)
		return error;
	copy_status(attributes, &description->status);
	if (wire_version(attributes) != version)
		attributes->flags &= ~WIRE_SETTLED;
	if ((attributes->flags & WIRE_SETTLED) && !summary->acl_unknown)
		memo_store(description->export_id, &description->volume, &description->status,
			   &(struct memo){ attributes->identity, *summary });
	return 0;
}

int describe_access(const struct file_at *file, uint32_t capabilities,
		    struct xattr_payload *payload, struct description *description)
{
	struct memo memo = {};
	int error = 0;

	if (!(description->attributes.flags & WIRE_DRIVE) &&
	    (payload ||
	     !memo_find(description->export_id, &description->volume, &description->status, &memo)))
		error = read_permissions(file, payload, description, &memo.xattrs);
	permissions_show(&description->attributes, &memo.xattrs, capabilities);
	return error;
}

static int describe_at(const struct export *export, int base, const char *path,
		       uint32_t capabilities, bool quick, struct description *description)
{
	int fd = *path ? openat(base, path, O_PATH | O_NOFOLLOW | O_CLOEXEC) : base, error;

	if (fd < 0)
		return -errno;
	error = describe(export, fd, quick, description)
			?: describe_access(&(struct file_at){ fd, "" }, capabilities, NULL,
					   description);
	if (*path)
		close(fd);
	return error;
}

int describe_digests(const struct export *export, int base, const char *path,
		     const struct statx *status, const struct volume *likely, bool quick,
		     struct digests *digests)
{
	struct description description;
	struct memo memo;
	int error = 0;

	description.attributes = (struct wire_attributes){};
	if (lies_on(status, likely) && memo_find(export->id, likely, status, &memo)) {
		description.attributes.identity = memo.identity;
		copy_status(&description.attributes, status);
		permissions_show(&description.attributes, &memo.xattrs, WIRE_CAN_VOUCH);
	} else {
		error = describe_at(export, base, path, WIRE_CAN_VOUCH, quick, &description);
	}
	digests->permissions = description.attributes.permissions;
	digests->attributes = wire_attributes_digest(&description.attributes);
	return error;
}

int describe_identity(const struct export *export, int fd, const struct description *inside,
		      bool quick, struct description *description)
{
	int error = identity_statx(fd, "", quick ? AT_STATX_DONT_SYNC : 0, &description->status);
	struct memo memo;

	error = error ?: find_volume(fd, inside, quick, description);
	if (error || !memo_find(export->id, &description->volume, &description->status, &memo))
		return error ?: identify(export, fd, "", description);
	description->attributes.identity = memo.identity;
	return 0;
}

/* The attributes are read first: a ctime that is still settled afterwards vouches for them. */
int describe_entry(const struct export *export, int directory, const struct description *parent,
		   const char *name, uint32_t capabilities, struct wire_attributes *attributes)
{
	const struct file_at file = { directory, name };
	struct description description;
	struct xattr_summary summary;
	struct timespec before;
	int error;

	clock_gettime(CLOCK_REALTIME, &before);
	xattrs_read(&file, NULL, &summary);
	error = identity_statx(directory, name, 0, &description.status);
	if (error)
		return error;
	if (lies_on(&description.status, &parent->volume)) {
		description.volume = parent->volume;
		error = fill_attributes(export, directory, name, &description);
		if (settled(&before, &description.status.stx_ctime))
			description.attributes.flags |= WIRE_SETTLED;
		else if (!error)
			error = read_permissions(&file, NULL, &description, &summary);
		permissions_show(&description.attributes, &summary, capabilities);
	} else {
		error = describe_at(export, directory, name, capabilities, false, &description);
	}
	if (!error)
		*attributes = description.attributes;
	return error;
}

static void describe_made_up(struct wire_attributes *attributes, uint64_t inode, uint32_t mode,
			     uint32_t capabilities)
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
	permissions_show(attributes, &no_xattrs, capabilities);
}

void describe_root(uint32_t capabilities, struct wire_attributes *attributes)
{
	describe_made_up(attributes, ROOT_INODE, S_IFDIR | 0555, capabilities);
}

void describe_stream(const struct export *export, uint32_t capabilities,
		     struct wire_attributes *attributes)
{
	describe_made_up(attributes, describe_inode(export, NULL, 0), S_IFIFO | S_IRUSR,
			 capabilities);
	attributes->flags = WIRE_STREAM;
}
