/* Walks a path with ".", ".." and symlinks in it. One without any costs a single round trip. */
#include "client/remote/resolve.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define SYMLINKS_MAX 40

struct walk {
	struct queue *queue;
	struct request request;
	struct resolution *done;
	size_t length;      /* of the path so far */
	char *whole, *rest; /* what is left to walk, within an allocation */
	unsigned symlinks;
};

static int look_up(struct walk *walk)
{
	struct request request = { WIRE_LOOKUP, walk->request.flags, .path = walk->done->path };
	int error = queue_call(walk->queue, &request);

	if (!error)
		walk->done->attributes = request.reply.attributes;
	return error;
}

static int go_up(struct walk *walk)
{
	char *slash = strrchr(walk->done->path, '/');

	if (!walk->length)
		return -EXDEV;
	walk->length = slash ? slash - walk->done->path : 0;
	walk->done->path[walk->length] = '\0';
	return 0;
}

static int go_down(struct walk *walk, const char *name, size_t length)
{
	if (length > WIRE_NAME_MAX || walk->length + 1 + length > WIRE_PATH_MAX)
		return -ENAMETOOLONG;
	walk->length += sprintf(walk->done->path + walk->length, "%s%.*s", walk->length ? "/" : "",
				(int)length, name);
	return 0;
}

static int follow_symlink(struct walk *walk)
{
	const char *target = walk->request.buffer;
	int error =
		++walk->symlinks > SYMLINKS_MAX ? -ELOOP : queue_call(walk->queue, &walk->request);
	char *joined;

	if (error)
		return error;
	if (walk->request.received && target[0] == '/')
		return -EXDEV;
	if (asprintf(&joined, "%.*s%s", (int)walk->request.received, target, walk->rest) < 0)
		return -ENOMEM;
	free(walk->whole);
	walk->whole = walk->rest = joined;
	return go_up(walk);
}

/* Without @stepwise, only the end is looked up, and -ELOOP says that that was not enough. */
static int walk_path(struct walk *walk, bool follow, bool stepwise)
{
	int error = 0;

	walk->done->path[walk->length = 0] = '\0';
	for (walk->rest = walk->whole; !error && *(walk->rest += strspn(walk->rest, "/"));) {
		const char *name = walk->rest;
		size_t length = strcspn(name, "/");

		walk->rest += length;
		if (length == 1 && name[0] == '.')
			continue;
		if (length == 2 && !memcmp(name, "..", 2)) {
			error = stepwise ? go_up(walk) : -ELOOP;
			continue;
		}
		error = go_down(walk, name, length);
		if (error || !stepwise)
			continue;
		error = look_up(walk);
		if (!error && S_ISLNK(walk->done->attributes.mode) && (follow || *walk->rest))
			error = follow_symlink(walk);
	}
	error = error ?: look_up(walk);
	return !error && follow && S_ISLNK(walk->done->attributes.mode) ? -ELOOP : error;
}

int resolve_path(struct queue *queue, const char *path, unsigned flags, bool follow, void *scratch,
		 int region, struct resolution *resolution)
{
	struct walk walk = {
		.queue = queue,
		.request = { WIRE_READLINK, flags, .length = PATH_MAX, .buffer = scratch,
			     .region = region, .path = resolution->path },
		.done = resolution,
		.whole = strdup(path),
	};
	int error = walk.whole ? walk_path(&walk, follow, false) : -ENOMEM;

	if (error == -ELOOP)
		error = walk_path(&walk, follow, true);
	free(walk.whole);
	return error;
}

int explain_path_error(struct failure *failure, const struct client *client, const char *path,
		       int error)
{
	const char *host = client->routes[0].name, *cause = strerror(-error);

	if (error == -ENOENT)
		return fail(
			failure, error,
			"%s:/%.400s: no such export or file; penstock ls %s:/ lists the exports",
			host, path, host);
	if (error == -EXDEV)
		cause = "the path, or a symlink in it, leads out of the exports";
	else if (error == -EIO)
		cause = "input/output error; the log of the server has the cause";
	else if (error == -ESPIPE)
		cause = "it is a stream; read it once and in order, as penstock cat does";
	else if (error == -EBUSY)
		cause = "the stream already has, or has had, its one reader";
	return fail(failure, error, "%s:/%.400s: %s", host, path, cause);
}
