/* Reads mountinfo: "ID PARENT MAJOR:MINOR ROOT POINT OPTIONS... - TYPE SOURCE OPTIONS". */
#include "client/fs/mounts.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <linux/mount.h>

struct mount_line {
	char *text;
	size_t room;
	const char *device, *root, *point;
	bool is_penstock;
};

static char *unescape(char *text)
{
	char *to = text;

	for (const char *from = text; *from; to++) {
		if (*from == '\\' && strnlen(from, 4) == 4) {
			*to = (char)strtol((char[]){ from[1], from[2], from[3], '\0' }, NULL, 8);
			from += 4;
		} else {
			*to = *from++;
		}
	}
	*to = '\0';
	return text;
}

static bool read_mount(FILE *table, struct mount_line *line)
{
	char *fields[5], *rest;

	if (getline(&line->text, &line->room, table) <= 0)
		return false;
	rest = line->text;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		fields[i] = strsep(&rest, " ");
	if (!rest)
		return false;
	line->device = fields[2];
	line->root = unescape(fields[3]);
	line->point = unescape(fields[4]);
	line->is_penstock = strstr(rest, " - fuse.penstock ");
	return true;
}

static int compare(const void *one, const void *other)
{
	return strcmp(one, other);
}

/* Returns 1 if it is new, 0 if not, or -ENOMEM. */
static int add(void **tree, const char *text)
{
	char *copy;

	if (tfind(text, tree, compare))
		return 0;
	copy = strdup(text);
	if (copy && tsearch(copy, tree, compare))
		return 1;
	free(copy);
	return -ENOMEM;
}

/* Processes with the same namespace and root have the same table. */
static bool is_new_view(void **views, const char *process)
{
	static const char *const links[] = { "ns/mnt", "root" };
	char path[PATH_MAX], view[PATH_MAX] = "";

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		size_t length = strlen(view);

		snprintf(path, sizeof(path), "/proc/%s/%s", process, links[i]);
		if (readlink(path, view + length, sizeof(view) / 2 - 1) < 0)
			return true;
	}
	return add(views, view);
}

static int add_table(struct mounted_names *names, const char *process)
{
	struct mount_line line = {};
	char path[PATH_MAX];
	int result = 0;
	FILE *table;

	snprintf(path, sizeof(path), "/proc/%s/mountinfo", process);
	table = fopen(path, "re");
	if (!table)
		return errno == ENOMEM || errno == EMFILE || errno == ENFILE ? -errno : 0;
	while (result >= 0 && read_mount(table, &line)) {
		result = add(&names->tree, basename(line.point));
		if (result >= 0 && line.is_penstock)
			result = add(&names->tree, basename(line.root));
	}
	free(line.text);
	fclose(table);
	return MIN(result, 0);
}

int mounted_names_gather(struct mounted_names *names)
{
	DIR *processes = opendir("/proc");
	const struct dirent *entry;
	void *views = NULL;
	int error = 0;

	names->tree = NULL;
	if (!processes)
		return -errno;
	while (!error && (entry = readdir(processes))) {
		if (*entry->d_name >= '1' && *entry->d_name <= '9' &&
		    is_new_view(&views, entry->d_name))
			error = add_table(names, entry->d_name);
	}
	closedir(processes);
	tdestroy(views, free);
	if (error)
		mounted_names_destroy(names);
	return error ?: names->tree ? 0 : -ENOENT;
}

bool mounted_names_have(const struct mounted_names *names, const char *name)
{
	return tfind(name, &names->tree, compare);
}

void mounted_names_destroy(struct mounted_names *names)
{
	tdestroy(names->tree, free);
}

/* Something else may cover the mount. Our descriptor of it would make an umount fail, so is brief.
 */
static bool shrink_at(const char *point, dev_t device)
{
	int root = open(point, O_PATH | O_NOFOLLOW | O_CLOEXEC), context = -1;
	struct statx status;
	bool done;

	if (root < 0)
		return false;
	if (!statx(root, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) &&
	    makedev(status.stx_dev_major, status.stx_dev_minor) == device)
		context = (int)syscall(SYS_fspick, root, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC);
	close(root);
	if (context < 0)
		return false;
	done = !syscall(SYS_fsconfig, context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0);
	close(context);
	return done;
}

bool mounts_shrink(dev_t device)
{
	FILE *table = fopen("/proc/self/mountinfo", "re");
	struct mount_line line = {};
	bool done = false;
	char wanted[32];

	if (!table)
		return false;
	snprintf(wanted, sizeof(wanted), "%u:%u", major(device), minor(device));
	while (!done && read_mount(table, &line))
		done = line.is_penstock && !strcmp(line.device, wanted) &&
		       shrink_at(line.point, device);
	free(line.text);
	fclose(table);
	return done;
}
