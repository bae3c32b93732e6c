/* Makes and removes the temporary folder. Any failure here ends the test. */
#include "tests/support/scratch.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[PATH_MAX];

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *where)
{
	return remove(path);
}

static void remove_folder(void)
{
	nftw(folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

void scratch_enter(void)
{
	if (*folder)
		return;
	snprintf(folder, sizeof(folder), "%s/penstock-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	if (!mkdtemp(folder) || atexit(remove_folder) || chdir(folder))
		err(EXIT_FAILURE, "%s", folder);
}

void scratch_write(const char *name, const void *bytes, size_t size, mode_t mode)
{
	int fd;

	scratch_enter();
	fd = open("unfinished", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || write(fd, bytes, size) != (ssize_t)size || fchmod(fd, mode) || close(fd) ||
	    rename("unfinished", name))
		err(EXIT_FAILURE, "%s/%s", folder, name);
}
