/* Tells an export from the empty place that it leaves behind. */
#include "server/export/presence.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/export/fd_path.h"

static bool lies_within(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return !strncmp(path, directory, length) && (!path[length] || path[length] == '/');
}

char *presence_mount_point(const char *path)
{
	char real[PATH_MAX], point[PATH_MAX], innermost[PATH_MAX] = "/", strings[2 * PATH_MAX];
	FILE *table = setmntent(_PATH_MNTTAB, "re");
	struct mntent entry;

	if (!table)
		return NULL;
	if (realpath(path, real))
		path = real;
	while (getmntent_r(table, &entry, strings, sizeof(strings))) {
		if (entry.mnt_dir[0] == '/' && realpath(entry.mnt_dir, point) &&
		    lies_within(path, point) && strlen(point) > strlen(innermost))
			memcpy(innermost, point, sizeof(innermost));
	}
	endmntent(table);
	return innermost[1] ? strdup(innermost) : NULL;
}

static uint64_t mount_of(int directory, const char *path)
{
	struct statx status = {};

	statx(directory, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status);
	return status.stx_mnt_id;
}

/* Judges the descriptor, not the path, on which something may have been mounted since. */
static bool is_beneath_mount_point(const char *point, int fd)
{
	char path[PATH_MAX];
	ssize_t length;

	snprintf(path, sizeof(path), "%.*s", (int)(strrchr(point, '/') + 1 - point), point);
	if (mount_of(fd, "") != mount_of(AT_FDCWD, path))
		return false;
	/* The export may be a symlink that has come to lead elsewhere. */
	length = readlink(fd_path(fd, "").text, path, sizeof(path) - 1);
	path[MAX(length, 0)] = '\0';
	return lies_within(path, point);
}

static void learn_kind(struct export *export, int fd)
{
	struct stat status;

	if (fstat(fd, &status))
		return;
	export->kind = S_ISDIR(status.st_mode) ? EXPORT_TREE : EXPORT_DRIVE;
	export->guessed = false;
}

int presence_check(const struct export *export, int fd)
{
	if (fd == -EAGAIN || fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM)
		return fd;
	if (fd < 0) {
		log_unless_repeated("%s: cannot reach %s: %s; it gives I/O errors until it is back",
				    export->name, export->path, strerror(-fd));
		return -EIO;
	}
	if (export->mount_point && is_beneath_mount_point(export->mount_point, fd)) {
		log_unless_repeated("%s: nothing is mounted on %s, which fstab lists; it gives I/O "
				    "errors until then",
				    export->name, export->mount_point);
		close(fd);
		return -EIO;
	}
	if (export->guessed)
		learn_kind((struct export *)export, fd);
	return fd;
}

void presence_report(const struct export *export)
{
	int fd;

	if (export->stream)
		return;
	fd = open(export->path, O_PATH | O_CLOEXEC);
	fd = presence_check(export, fd < 0 ? -errno : fd);
	if (fd >= 0)
		close(fd);
}
