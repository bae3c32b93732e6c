/* The config file of penstockd. The files that it names are not opened. */
#include "server/config.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

FUZZ(input)
{
	static const char *const starts[] = { "", "[server]\n", "[export a]\n" };
	int fd = memfd_create("config", MFD_CLOEXEC);
	struct failure failure = {};
	struct settings settings = {};
	char path[32];

	dprintf(fd, "%s", take_one_of(input, starts));
	assert(write(fd, input->at, input->left) == (ssize_t)input->left);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (config_read(&settings, path, &failure))
		assert(!strncmp(failure.text, path, strlen(path)));
	settings_destroy(&settings);
	close(fd);
}
