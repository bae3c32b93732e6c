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
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/fuse/control.h"
#include "proto/base/clock.h"
#include "proto/base/cpus.h"

#define CONTROL_FOLDER "/sys/fs/fuse/connections"
#define KERNEL_MINOR_BITS 20
/* Of linux/mount.h, which clashes with the sys/mount.h of some C libraries. */
#define CLOSE_ON_EXEC 1
#define CREATE_FILE_SYSTEM 6
/* A live mount's root answers within half a second, whatever its server does. */
#define ANSWER_PATIENCE_SECONDS 3

dev_t mount_point_device(const char *directory)
{
	struct statx status;

	if (statx(AT_FDCWD, directory, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status))
		return 0;
	return makedev(status.stx_dev_major, status.stx_dev_minor);
}

/* Root's own instance is attached nowhere, so it needs none to be mounted and keeps none busy. */
static int open_control_folder(void)
{
	int context = (int)syscall(SYS_fsopen, "fusectl", CLOSE_ON_EXEC), folder = -1;

	if (context >= 0 && !syscall(SYS_fsconfig, context, CREATE_FILE_SYSTEM, NULL, NULL, 0))
		folder = (int)syscall(SYS_fsmount, context, CLOSE_ON_EXEC, 0);
	if (context >= 0)
		close(context);
	return folder >= 0 ? folder : open(CONTROL_FOLDER, O_PATH | O_CLOEXEC);
}

int mount_point_open_abort(dev_t device)
{
	int folder = open_control_folder(), file;
	char name[32];

	if (folder < 0)
		return -1;
	snprintf(name, sizeof(name), "%u/abort",
		 major(device) << KERNEL_MINOR_BITS | minor(device));
	file = openat(folder, name, O_WRONLY | O_CLOEXEC);
	close(folder);
	return file;
}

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
static void *ask_if_dead(void *real)
{
	struct statfs status;
	bool dead = statfs(real, &status) && (errno == ENOTCONN || errno == ECONNABORTED);

	return dead ? real : NULL;
}

/* Both of its processes were killed, but a thread that waits for a page holds the connection. */
static void abort_if_unkept(dev_t device)
{
	int keeper = control_connect(device);
	int file = keeper == -ENOENT ? mount_point_open_abort(device) : -1;

	if (keeper >= 0)
		close(keeper);
	if (file >= 0 && write(file, "1", 1) < 0)
		log_line("cannot abort a mount that does not answer: %m");
	if (file >= 0)
		close(file);
}

static bool is_dead(const char *real)
{
	struct timespec limit = { time(NULL) + ANSWER_PATIENCE_SECONDS };
	pthread_t asker;
	void *dead;

	if (thread_start(&asker, "ask", CPU_ANY, ask_if_dead, (char *)real))
		return false;
	if (pthread_timedjoin_np(asker, &dead, &limit)) {
		abort_if_unkept(mount_point_device(real));
		pthread_join(asker, &dead);
	}
	return dead;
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
