/* Chooses between the file's key and the last good one, and reads the file off the loops. */
#include "client/remote/key_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/cpus.h"

struct key_file {
	char *path;
	pthread_mutex_t lock;
	struct key newest, accepted, *mirror;
	bool has_accepted, fallen_back;
	bool wanted, by_user; /* a reading that has not begun yet */
	bool reading, closed; /* whichever comes last frees it */
};

static char *absolute(const char *path)
{
	char *directory = *path == '/' ? NULL : getcwd(NULL, 0), *whole;

	if (!directory)
		return strdup(path);
	if (asprintf(&whole, "%s/%s", directory, path) < 0)
		whole = NULL;
	free(directory);
	return whole;
}

static void destroy(struct key_file *file)
{
	pthread_mutex_destroy(&file->lock);
	free(file->path);
	explicit_bzero(file, sizeof(*file));
	free(file);
}

int key_file_open(struct key_file **result, const char *path, const struct key *known,
		  struct failure *failure)
{
	struct key_file *file = calloc(1, sizeof(*file));
	char usual[PATH_MAX];
	int error;

	if (!file)
		return fail(failure, -ENOMEM, "out of memory");
	pthread_mutex_init(&file->lock, NULL);
	key_default_path(usual);
	/* Symlinks stay in it: Kubernetes changes a secret by moving one. */
	file->path = absolute(path ?: usual);
	error = file->path ? 0 : fail(failure, -ENOMEM, "out of memory");
	file->has_accepted = known;
	if (known)
		file->newest = file->accepted = *known;
	else if (!error)
		error = key_load(&file->newest, path ?: usual, failure);
	if (error)
		destroy(file);
	else
		*result = file;
	return error;
}

/* Drops the lock, and frees the file if nobody needs it any more. */
static void leave(struct key_file *file)
{
	bool unused = file->closed && !file->reading;

	pthread_mutex_unlock(&file->lock);
	if (unused)
		destroy(file);
}

void key_file_close(struct key_file *file)
{
	if (!file)
		return;
	pthread_mutex_lock(&file->lock);
	file->closed = true;
	leave(file);
}

static const struct key *in_use(const struct key_file *file)
{
	return file->fallen_back ? &file->accepted : &file->newest;
}

/* The user may know that the server has learnt a key which it refused before. */
static void take_key(struct key_file *file, const struct key *key, bool by_user)
{
	if (key_equal(key, by_user ? in_use(file) : &file->newest)) {
		if (by_user)
			log_line("the key in %s is in use already", file->path);
	} else {
		log_line("changing to the key in %s", file->path);
		file->fallen_back = false;
	}
	file->newest = *key;
}

static void *read_while_wanted(void *argument)
{
	struct key_file *file = argument;

	pthread_mutex_lock(&file->lock);
	while (file->wanted && !file->closed) {
		bool by_user = file->by_user;
		struct failure failure;
		struct key key;
		int error;

		file->wanted = file->by_user = false;
		pthread_mutex_unlock(&file->lock);
		error = key_load(&key, file->path, &failure);
		if (error)
			(by_user ? log_line : log_unless_repeated)("keeping the old key: %s",
								   failure.text);
		pthread_mutex_lock(&file->lock);
		if (!error)
			take_key(file, &key, by_user);
		explicit_bzero(&key, sizeof(key));
	}
	file->reading = false;
	leave(file);
	return NULL;
}

/* One thread at most, since the file may lie on a file system that hangs. */
static void start_reading(struct key_file *file)
{
	pthread_t thread;
	int error;

	file->wanted = true;
	if (file->reading)
		return;
	error = thread_start(&thread, "key", CPU_ANY, read_while_wanted, file);
	file->reading = !error;
	if (error)
		log_unless_repeated("keeping the old key: cannot start a thread to read %s: %s",
				    file->path, strerror(-error));
	else
		pthread_detach(thread);
}

void key_file_reload(struct key_file *file)
{
	pthread_mutex_lock(&file->lock);
	file->by_user = true;
	start_reading(file);
	pthread_mutex_unlock(&file->lock);
}

void key_file_mirror(struct key_file *file, struct key *mirror)
{
	pthread_mutex_lock(&file->lock);
	file->mirror = mirror;
	pthread_mutex_unlock(&file->lock);
}

void key_file_get(struct key_file *file, struct key *key)
{
	pthread_mutex_lock(&file->lock);
	*key = *in_use(file);
	pthread_mutex_unlock(&file->lock);
}

bool key_file_has_replaced(struct key_file *file, const struct key *key)
{
	bool replaced;

	pthread_mutex_lock(&file->lock);
	replaced = !key_equal(key, in_use(file));
	pthread_mutex_unlock(&file->lock);
	return replaced;
}

void key_file_accepted(struct key_file *file, const struct key *key)
{
	pthread_mutex_lock(&file->lock);
	if (key_equal(key, &file->newest)) {
		file->accepted = *key;
		if (file->mirror)
			*file->mirror = *key;
		file->has_accepted = true;
		file->fallen_back = false;
	} else if (file->fallen_back && key_equal(key, &file->accepted)) {
		log_unless_repeated("keeping the old key: the server refuses the one in %s",
				    file->path);
	}
	pthread_mutex_unlock(&file->lock);
}

void key_file_refused(struct key_file *file, const struct key *key)
{
	pthread_mutex_lock(&file->lock);
	if (file->has_accepted && key_equal(key, in_use(file))) {
		file->fallen_back =
			!file->fallen_back && !key_equal(&file->accepted, &file->newest);
		start_reading(file);
	}
	pthread_mutex_unlock(&file->lock);
}
