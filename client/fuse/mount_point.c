/* Looks at the mount point, and frees it from a mount whose process has died. */
#include "client/fuse/mount_point.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* Whether the topmost mount on @real is a Penstock mount: of @source, unless that is NULL. */
static bool is_ours(const char *real, const char *source)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	char strings[4 * PATH_MAX];
	struct mntent entry;
	bool ours = false;

	if (!table)
		return false;
	while (getmntent_r(table, &entry, strings, sizeof(strings))) {
		if (!strcmp(entry.mnt_dir, real))
			ours = !strcmp(entry.mnt_type, "fuse.penstock") &&
			       (!source || !strcmp(entry.mnt_fsname, source));
	}
	endmntent(table);
	return ours;
}

/* stat() might be answered from the kernel's cache. */
static bool is_dead(const char *real)
{
	struct statfs status;

	return statfs(real, &status) && (errno == ENOTCONN || errno == ECONNABORTED);
}

/* Unlike realpath(), this asks nothing of a file system that is mounted there. */
static int canonicalize(const char *directory, char real[PATH_MAX])
{
	int fd = open(directory, O_PATH | O_CLOEXEC), error = 0;
	char link[32];
	ssize_t length;

	if (fd < 0)
		return -errno;
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	length = readlink(link, real, PATH_MAX - 1);
	if (length < 0)
		error = -errno;
	real[MAX(length, 0)] = '\0';
	close(fd);
	return error;
}

int mount_point_check(const char *directory, const char *source, char real[PATH_MAX],
		      struct failure *failure)
{
	int error = canonicalize(directory, real);
	struct statx status;

	if (error)
		return fail(failure, error, "cannot mount on %s: %s; name a directory that exists",
			    directory, strerror(-error));
	if (is_ours(real, NULL) && is_dead(real))
		return 0;
	if (is_ours(real, source))
		return fail(failure, -EBUSY, "%s is already mounted on %s; unmount it first",
			    source, directory);
	if (statx(AT_FDCWD, real, AT_NO_AUTOMOUNT, STATX_TYPE, &status))
		return fail(failure, -errno, "cannot mount on %s: %m; unmount what is there",
			    directory);
	if (!S_ISDIR(status.stx_mode))
		return fail(failure, -ENOTDIR,
			    "cannot mount on %s: it is not a directory; name one that is",
			    directory);
	return 0;
}

bool mount_point_detach(const char *real)
{
	const char *command[] = { "fusermount3", "-quz", "--", real, NULL };
	pid_t child;
	int status;

	if (!geteuid())
		return !umount2(real, MNT_DETACH | UMOUNT_NOFOLLOW);
	return !posix_spawnp(&child, command[0], NULL, NULL, (char **)command, environ) &&
	       waitpid(child, &status, 0) == child && !status;
}

int mount_point_clear(const char *real, struct failure *failure)
{
	while (is_ours(real, NULL) && is_dead(real)) {
		if (!mount_point_detach(real))
			return fail(failure, -EPERM,
				    "cannot remove the dead mount on %s; unmount it as root", real);
		log_line("removed the mount that a dead client left on %s", real);
	}
	return 0;
}
