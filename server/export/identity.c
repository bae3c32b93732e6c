/* Gathers the evidence for identities: file handles, file system IDs and WWIDs. */
#include "server/export/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/hash.h"
#include "proto/base/sysfs.h"

#ifndef STATX_MNT_ID_UNIQUE
#define STATX_MNT_ID_UNIQUE 0x4000U /* Linux 6.8 */
#endif

#define DRIVE_MEMO_LIFE SECOND
#define LOOP_DEPTH_MAX 4

/* Devices, plus one, whose file systems keep the attributes of a cached name in memory. */
static _Atomic dev_t local_devices[61];

static EVP_MD *sha256;

void evidence_add(struct evidence *evidence, const void *bytes, size_t size)
{
	size = MIN(size, sizeof(evidence->bytes) - evidence->size);
	memcpy(evidence->bytes + evidence->size, bytes, size);
	evidence->size += size;
}

void evidence_add_text(struct evidence *evidence, const char *text)
{
	evidence_add(evidence, text, strlen(text) + 1);
}

static void add_number(struct evidence *evidence, uint64_t number)
{
	evidence_add(evidence, &number, sizeof(number));
}

static void add_time(struct evidence *evidence, const struct statx_timestamp *time)
{
	add_number(evidence, time->tv_sec * SECOND + time->tv_nsec);
}

static void note_shortage(struct evidence *evidence, int error)
{
	if (error == -EMFILE || error == -ENFILE || error == -ENOMEM)
		evidence->error = error;
}

static bool read_fact(struct evidence *evidence, char *text, size_t size, const char *directory,
		      const char *name)
{
	errno = 0;
	if (sysfs_text(text, size, "%s/%s", directory, name))
		return true;
	note_shortage(evidence, -errno);
	return false;
}

static long long read_number(struct evidence *evidence, long long if_missing, const char *directory,
			     const char *name)
{
	char text[32];

	return read_fact(evidence, text, sizeof(text), directory, name) ? strtoll(text, NULL, 10)
									: if_missing;
}

static void fetch_sha256(void)
{
	sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

struct wire_identity evidence_digest(const struct evidence *evidence)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint8_t digest[EVP_MAX_MD_SIZE];
	struct wire_identity identity;

	pthread_once(&once, fetch_sha256);
	if (!EVP_Digest(evidence->bytes, evidence->size, digest, NULL, sha256, NULL))
		abort(); /* a made-up identity could match another file's */
	memcpy(&identity, digest, sizeof(identity));
	return identity;
}

int identity_statx(int directory, const char *name, int flags, struct statx *status)
{
	flags |= AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;
	if (statx(directory, name, flags,
		  STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID | STATX_MNT_ID_UNIQUE, status))
		return -errno;
	return 0;
}

int identity_add_file(struct evidence *evidence, int directory, const char *name,
		      const struct statx *status, const struct volume *volume)
{
	_Alignas(struct file_handle) char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	struct file_handle *handle = (struct file_handle *)room;
	int mount_id;

	add_number(evidence, volume->id);
	add_number(evidence, status->stx_ino);
	if (status->stx_mask & STATX_BTIME)
		add_time(evidence, &status->stx_btime);

	/* A new file can get an old one's inode number and even birth time, but not its handle. */
	handle->handle_bytes = MAX_HANDLE_SZ;
	if (!name_to_handle_at(directory, name, handle, &mount_id, AT_EMPTY_PATH))
		evidence_add(evidence, handle, sizeof(*handle) + handle->handle_bytes);
	else if (errno == ENOENT || errno == ENOMEM)
		return -errno;
	else if (!S_ISDIR(status->stx_mode))
		add_time(evidence, &status->stx_ctime);
	return 0;
}

static int add_open_file(struct evidence *evidence, int fd)
{
	struct volume volume = {};
	struct statx status;
	int error = identity_statx(fd, "", 0, &status);

	if (!error && S_ISBLK(status.stx_mode)) {
		identity_add_block_device(evidence,
					  makedev(status.stx_rdev_major, status.stx_rdev_minor));
		return 0;
	}
	error = error ?: identity_of_volume(fd, &status, false, &volume);
	return error ?: identity_add_file(evidence, fd, "", &status, &volume);
}

static bool add_backing_file(struct evidence *evidence, const char *disk)
{
	/* An image that is mounted over its own folder can seem to lie within itself. */
	static __thread unsigned depth;
	char path[PATH_MAX];
	int fd, error;

	if (depth == LOOP_DEPTH_MAX ||
	    !read_fact(evidence, path, sizeof(path), disk, "loop/backing_file"))
		return false;
	fd = open(path, O_PATH | O_CLOEXEC);
	if (fd < 0) {
		note_shortage(evidence, -errno);
		return false;
	}
	depth++;
	error = add_open_file(evidence, fd);
	depth--;
	close(fd);
	note_shortage(evidence, error);
	add_number(evidence, read_number(evidence, 0, disk, "loop/offset"));
	return !error;
}

static bool add_lasting_name(struct evidence *evidence, const char *disk)
{
	static const char *const names[] = { "wwid", "device/wwid", "dm/uuid", "md/uuid",
					     "serial" };
	char text[256];

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (read_fact(evidence, text, sizeof(text), disk, names[i])) {
			evidence_add_text(evidence, text);
			return true;
		}
	}
	return false;
}

void identity_add_block_device(struct evidence *evidence, dev_t device)
{
	char self[64], disk[80], boot[64];
	long long start;

	snprintf(self, sizeof(self), "/sys/dev/block/%u:%u", major(device), minor(device));
	start = read_number(evidence, -1, self, "start");
	snprintf(disk, sizeof(disk), "%s%s", self, start < 0 ? "" : "/..");
	if (start >= 0) {
		add_number(evidence, start);
		add_number(evidence, read_number(evidence, 0, self, "size"));
	}
	if (add_backing_file(evidence, disk) || add_lasting_name(evidence, disk))
		return;
	/* A drive without a name is known to be the same only until the next boot. */
	read_fact(evidence, boot, sizeof(boot), "/proc/sys/kernel/random", "boot_id");
	evidence_add_text(evidence, boot);
	add_number(evidence, device);
	add_number(evidence, read_number(evidence, 0, disk, "diskseq"));
}

/* Each lookup needs this, and finding it out may block, so it is remembered for a moment. */
static int drive_under(dev_t device, uint64_t mount, bool quick, uint64_t *id)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct memo {
		dev_t device;
		uint64_t mount, id, expires_at;
	} memos[ARRAY_SIZE(local_devices)];
	struct memo *memo = &memos[device % ARRAY_SIZE(memos)];
	struct evidence evidence;
	uint64_t now = clock_now();
	bool known;

	pthread_mutex_lock(&lock);
	known = memo->device == device && memo->mount == mount && now < memo->expires_at;
	*id = memo->id;
	pthread_mutex_unlock(&lock);
	if (known || quick)
		return known ? 0 : -EAGAIN;

	evidence.size = evidence.error = 0;
	identity_add_block_device(&evidence, device);
	if (evidence.error)
		return evidence.error;
	*id = hash64(0, evidence.bytes, evidence.size);
	pthread_mutex_lock(&lock);
	*memo = (struct memo){ device, mount, *id, now + DRIVE_MEMO_LIFE };
	pthread_mutex_unlock(&lock);
	return 0;
}

/* What statfs() says that never changes. */
struct system {
	uint64_t type, id;
};

/* That call costs more the more cores there are. Since Linux 6.8 no two mounts share an ID. */
static int system_of(int fd, const struct statx *status, dev_t device, struct system *system)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct memo {
		dev_t device;
		uint64_t mount;
		struct system system;
	} memos[ARRAY_SIZE(local_devices)];
	struct memo *memo = &memos[device % ARRAY_SIZE(memos)];
	struct statfs found;
	bool known;

	pthread_mutex_lock(&lock);
	known = memo->device == device && memo->mount == status->stx_mnt_id;
	*system = memo->system;
	pthread_mutex_unlock(&lock);
	if (known && (status->stx_mask & STATX_MNT_ID_UNIQUE))
		return 0;

	if (fstatfs(fd, &found))
		return -errno;
	system->type = found.f_type;
	memcpy(&system->id, &found.f_fsid, sizeof(system->id));
	pthread_mutex_lock(&lock);
	*memo = (struct memo){ device, status->stx_mnt_id, *system };
	pthread_mutex_unlock(&lock);
	return 0;
}

static bool is_local(const struct system *system)
{
	return system->type == EXT4_SUPER_MAGIC || system->type == XFS_SUPER_MAGIC ||
	       system->type == BTRFS_SUPER_MAGIC || system->type == TMPFS_MAGIC;
}

int identity_of_volume(int fd, const struct statx *status, bool quick, struct volume *volume)
{
	dev_t device = makedev(status->stx_dev_major, status->stx_dev_minor);
	_Atomic dev_t *known = &local_devices[device % ARRAY_SIZE(local_devices)];
	uint64_t facts[3];
	struct system system;
	int error;

	if (quick && *known != device + 1)
		return -EAGAIN;
	error = system_of(fd, status, device, &system);
	if (error)
		return error;
	if (is_local(&system) != (*known == device + 1))
		*known = is_local(&system) ? device + 1 : 0;

	facts[0] = system.type;
	/* The ID of XFS is its device number, which moves at a reboot. */
	facts[1] = system.type == XFS_SUPER_MAGIC ? 0 : system.id;
	/* The layers of an overlay share one ID, and may repeat each other's inode numbers. */
	facts[2] = !system.id || system.type == OVERLAYFS_SUPER_MAGIC ? device : 0;
	/* A copy of a file system has the same ID and handles, on another drive. */
	error = major(device)
			? drive_under(device, status->stx_mnt_id ^ system.id, quick, &facts[2])
			: 0;
	if (error)
		return error;

	*volume = (struct volume){
		.device = device,
		.id = hash64(0, facts, sizeof(facts)),
		.local = is_local(&system),
		.in_memory = system.type == TMPFS_MAGIC || system.type == RAMFS_MAGIC,
		.remote_leases = system.type == NFS_SUPER_MAGIC ||
				 system.type == CIFS_SUPER_MAGIC || system.type == SMB2_SUPER_MAGIC,
	};
	return 0;
}
