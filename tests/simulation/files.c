/* Every file is a window, at a place of its own, onto one run of random bytes. */
#include "tests/simulation/files.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/key.h"
#include "tests/simulation/world.h"
#include "tests/support/chance.h"
#include "tests/support/scratch.h"

#define VERSIONS 32
#define CHANGING (FILE_COUNT - 1)

static uint64_t noise[6 * MIB / sizeof(uint64_t)];
static char long_path[sizeof("tree/") + NAME_MAX] = "tree/"; /* takes two fragments */
static const struct known_file files[FILE_COUNT] = {
	{ "drive", (char *)noise, 5 * MIB + 777 },
	{ "tree/large", (char *)noise + 1001, 3 * MIB },
	{ long_path, (char *)noise + 2002, 100 * KIB },
	{ "tree/empty", (char *)noise, 0 },
	{ "tree/changing", (char *)noise + 3003, 20000 },
};
static unsigned version;

struct known_file file_of_size(unsigned index, uint64_t size)
{
	struct known_file file = files[index];

	assert(size - file.size < (index == CHANGING ? VERSIONS : 1));
	file.version = size - file.size;
	file.bytes += file.version;
	file.size = size;
	return file;
}

struct known_file file_now(unsigned index)
{
	return file_of_size(index, files[index].size + (index == CHANGING ? version : 0));
}

static void must(int result, const char *path)
{
	if (result)
		err(EXIT_FAILURE, "%s", path);
}

/* Old versions keep a name, so that no inode number is used twice. */
static void show_version(unsigned wanted)
{
	char name[32];

	version = wanted;
	snprintf(name, sizeof(name), "version-%u", version);
	unlink(files[CHANGING].path);
	must(link(name, files[CHANGING].path), name);
}

static void create_all(void)
{
	struct failure failure;
	char name[32];

	scratch_enter();
	for (size_t i = 0; i < ARRAY_SIZE(noise); i++)
		noise[i] = scramble(i);
	memset(long_path + strlen(long_path), 'n', NAME_MAX);
	must(mkdir("tree", 0755) || mkdir("tree/folder", 0755), "tree");
	must(symlink(LINK_TARGET, "tree/link") || symlink("..", "tree/up"), "tree/link");
	must(key_create("key", &failure), "key");
	scratch_write("secret", SECRET, strlen(SECRET), 0644);
	for (unsigned i = 0; i < CHANGING; i++)
		scratch_write(files[i].path, files[i].bytes, files[i].size, 0644);
	for (version = 0; version < VERSIONS; version++) {
		snprintf(name, sizeof(name), "version-%u", version);
		scratch_write(name, file_now(CHANGING).bytes, file_now(CHANGING).size, 0644);
	}
	for (unsigned i = 0; i < FOLDER_NAMES; i++) {
		snprintf(name, sizeof(name), "tree/folder/%u", i);
		scratch_write(name, "", 0, 0644);
	}
}

void files_prepare(void)
{
	if (!noise[1])
		create_all();
	if (version)
		show_version(0);
}

void files_replace(void)
{
	if (version + 1 < VERSIONS)
		show_version(version + 1);
}
