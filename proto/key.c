/* Reads and creates key files. */
#include "proto/key.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY_DIGITS (2UL * KEY_SIZE)

void key_default_path(char path[PATH_MAX])
{
	const char *configuration = secure_getenv("XDG_CONFIG_HOME"), *home = secure_getenv("HOME");
	struct passwd entry, *user = NULL;
	char strings[4096];

	if (!geteuid()) {
		snprintf(path, PATH_MAX, "/etc/penstock/key");
	} else if (configuration && configuration[0] == '/') {
		snprintf(path, PATH_MAX, "%s/penstock/key", configuration);
	} else {
		if (!home)
			getpwuid_r(geteuid(), &entry, strings, sizeof(strings), &user);
		snprintf(path, PATH_MAX, "%s/.config/penstock/key", user ? user->pw_dir : home ?: "");
	}
}

bool key_parse(struct key *key, const char *text, size_t size)
{
	const char *end = text + size;
	char digits[KEY_DIGITS + 1] = "";
	size_t parsed = 0;

	if (size >= strlen(BYTE_ORDER_MARK) &&
	    !memcmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	while (text < end && isspace((unsigned char)*text))
		text++;
	while (text < end && isspace((unsigned char)end[-1]))
		end--;
	if (end - text != KEY_DIGITS)
		return false;
	memcpy(digits, text, KEY_DIGITS);
	return OPENSSL_hexstr2buf_ex(key->bytes, KEY_SIZE, &parsed, digits, '\0') &&
	       parsed == KEY_SIZE;
}

int key_load(struct key *key, const char *path, struct failure *failure)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC), error = 0;
	struct stat status;
	ssize_t size = 0;
	char text[1024];

	if (fd < 0 || fstat(fd, &status) || (size = read(fd, text, sizeof(text))) < 0)
		error = fail(
			failure, -errno,
			"cannot read the key %s: %m; copy the server's key there, or name another",
			path);
	else if (status.st_mode & (S_IRWXG | S_IRWXO))
		error = fail(failure, -EACCES,
			     "other users can read or change the key %s; run chmod 600 on it",
			     path);
	else if (size == sizeof(text) || !key_parse(key, text, size))
		error = fail(
			failure, -EINVAL,
			"%s is not a key (64 hexadecimal digits); make one with penstock keygen",
			path);
	if (fd >= 0)
		close(fd);
	OPENSSL_cleanse(text, sizeof(text));
	return error;
}

static void make_parents(const char *path)
{
	char parent[PATH_MAX];

	for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
		snprintf(parent, sizeof(parent), "%.*s", (int)(slash - path), path);
		mkdir(parent, 0755);
	}
}

static int write_fresh_key(int fd)
{
	struct key key;
	char text[KEY_DIGITS + 1];

	if (getentropy(&key, sizeof(key)))
		return -errno;
	OPENSSL_buf2hexstr_ex(text, sizeof(text), NULL, key.bytes, KEY_SIZE, '\0');
	return dprintf(fd, "%s\n", text) < 0 || fsync(fd) ? -errno : 0;
}

int key_create(const char *path, struct failure *failure)
{
	int fd, error;

	make_parents(path);
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 && errno == EEXIST)
		return fail(failure, -EEXIST,
			    "%s exists, and a key is never overwritten; remove it or choose "
			    "another name",
			    path);
	error = fd < 0 ? -errno : write_fresh_key(fd);
	if (fd >= 0) {
		close(fd);
		if (error)
			unlink(path);
	}
	if (error)
		failure_set(failure,
			    "cannot create the key %s: %s; choose a place that you can write", path,
			    strerror(-error));
	return error;
}

bool key_equal(const struct key *one, const struct key *other)
{
	return !CRYPTO_memcmp(one, other, sizeof(*one));
}
