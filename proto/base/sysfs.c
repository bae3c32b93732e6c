/* Reads the small text files of /sys and /proc. */
#include "proto/base/sysfs.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool read_text(char *text, size_t size, const char *path_format, va_list arguments)
{
	char path[PATH_MAX];
	ssize_t length = 0;
	int fd;

	vsnprintf(path, sizeof(path), path_format, arguments);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0) {
		length = read(fd, text, size - 1);
		close(fd);
	}
	if (length > 0 && text[length - 1] == '\n')
		length--;
	text[MAX(length, 0)] = '\0';
	return length > 0;
}

bool sysfs_text(char *text, size_t size, const char *path_format, ...)
{
	va_list arguments;
	bool found;

	va_start(arguments, path_format);
	found = read_text(text, size, path_format, arguments);
	va_end(arguments);
	return found;
}

long long sysfs_number(long long if_missing, const char *path_format, ...)
{
	va_list arguments;
	char text[32];
	bool found;

	va_start(arguments, path_format);
	found = read_text(text, sizeof(text), path_format, arguments);
	va_end(arguments);
	return found ? strtoll(text, NULL, 10) : if_missing;
}

long long sysfs_field(const char *name, const char *path_format, ...)
{
	char text[8192], *rest = text, *line;
	size_t length = strlen(name);
	va_list arguments;

	va_start(arguments, path_format);
	read_text(text, sizeof(text), path_format, arguments);
	va_end(arguments);
	while ((line = strsep(&rest, "\n"))) {
		if (!strncmp(line, name, length) && isblank((unsigned char)line[length]))
			return strtoll(line + length, NULL, 10);
	}
	return 0;
}

glob_t paths_like(const char *pattern_format, ...)
{
	char pattern[PATH_MAX];
	va_list arguments;
	glob_t found = {};

	va_start(arguments, pattern_format);
	vsnprintf(pattern, sizeof(pattern), pattern_format, arguments);
	va_end(arguments);
	glob(pattern, 0, NULL, &found);
	return found;
}
