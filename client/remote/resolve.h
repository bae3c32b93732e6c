/* The server follows no symlink, so whoever is given a path by a user resolves it here first. */
#pragma once

#include "client/remote/queue.h"

struct resolution {
	char path[WIRE_PATH_MAX + 1]; /* as the server takes it */
	struct wire_attributes attributes;
};

/*
 * Resolves @path from the directory of all exports, turning the queue's loop meanwhile. @flags is 0
 * or WIRE_STREAMS. A symlink at the end is followed only with @follow. @scratch is PATH_MAX bytes
 * in
 * @region. -EXDEV: the path leads out of the exports.
 */
int resolve_path(struct queue *queue, const char *path, unsigned flags, bool follow, void *scratch,
		 int region, struct resolution *resolution);

/* Describes an @error that a request for @path ended with. */
int explain_path_error(struct failure *failure, const struct client *client, const char *path,
		       int error);
