/* openat2() does the confining. */
#include "server/export/path.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server/export/presence.h"

static int open_path(int directory, const char *path, uint64_t flags, uint64_t resolve, bool quick)
{
	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC | flags,
		.resolve = resolve | (quick ? RESOLVE_CACHED : 0),
	};
	int fd = (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));

	return fd < 0 ? -errno : fd;
}

int path_open_export(const struct export *export, bool quick)
{
	uint64_t flags = export->kind == EXPORT_TREE && !export->guessed ? O_DIRECTORY : 0;

	return presence_check(export, open_path(AT_FDCWD, export->path, flags, 0, quick));
}

int path_open_beneath(int directory, char *path, uint64_t flags, bool quick)
{
	const uint64_t confined = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS;
	char *cut = strlen(path) < PATH_MAX ? NULL : memrchr(path, '/', PATH_MAX);
	int step, fd;

	if (!cut)
		return open_path(directory, path, flags | O_NOFOLLOW, confined, quick);
	*cut = '\0';
	step = open_path(directory, path, O_DIRECTORY, confined, quick);
	*cut = '/';
	if (step < 0)
		return step;
	fd = path_open_beneath(step, cut + 1, flags, quick);
	close(step);
	return fd;
}

bool path_stays_on_mount(int directory, const char *name)
{
	int fd = open_path(directory, name, O_NOFOLLOW, RESOLVE_NO_XDEV, false);

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}
