/* A small table of the threads that are on their second try. Its inodes are compared, never
 * followed. */
#include "client/mount/retry.h"

#include <errno.h>

/* From one of our replies to the kernel's next request; it does not include the server's time. */
#define RETRY_LIFE SECOND

static struct retry *place_of(struct mount *mount, fuse_req_t request)
{
	return &mount->retries[fuse_req_ctx(request)->pid % RETRIES_MAX];
}

static bool is_own(const struct retry *retry, fuse_req_t request)
{
	return retry->caller == fuse_req_ctx(request)->pid &&
	       retry->expires_at > this_worker->loop.now;
}

static void remember(struct mount *mount, fuse_req_t request, const struct inode *refused,
		     const struct inode *found)
{
	pthread_mutex_lock(&mount->lock);
	*place_of(mount, request) = (struct retry){ fuse_req_ctx(request)->pid,
						    clock_now() + RETRY_LIFE, refused, found };
	pthread_mutex_unlock(&mount->lock);
}

void retry_refuse(struct mount *mount, fuse_req_t request, const struct inode *inode)
{
	remember(mount, request, inode, NULL);
	fuse_reply_err(request, ESTALE);
}

void retry_found(struct mount *mount, fuse_req_t request, const struct inode *opened)
{
	remember(mount, request, NULL, opened);
}

bool retry_in_progress(struct mount *mount, fuse_req_t request)
{
	bool found;

	pthread_mutex_lock(&mount->lock);
	found = is_own(place_of(mount, request), request);
	pthread_mutex_unlock(&mount->lock);
	return found;
}

enum attempt retry_take(struct mount *mount, fuse_req_t request, const struct inode *inode)
{
	struct retry *retry = place_of(mount, request);
	enum attempt attempt = ATTEMPT_FIRST;

	pthread_mutex_lock(&mount->lock);
	if (is_own(retry, request)) {
		if (inode && retry->found == inode)
			attempt = ATTEMPT_LOOKED_UP;
		else if (inode && retry->refused == inode)
			attempt = ATTEMPT_SAME_INODE;
		retry->expires_at = 0;
	}
	pthread_mutex_unlock(&mount->lock);
	return attempt;
}

void retry_cancel(struct mount *mount, fuse_req_t request)
{
	retry_take(mount, request, NULL);
}
