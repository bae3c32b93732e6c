/*
 * Tells the server which files are open here, so that it keeps them open too: it could not open one
 * again that has lost its name. Only the first worker renews.
 */
#pragma once

#include "client/fs/state.h"

int renew_init(struct fs *fs);
/* The first worker's queue must be gone. */
void renew_destroy(struct fs *fs);
/* Renews what is due, unless that is still under way. */
void renew_start(struct fs *fs);

/* Soon, since a full server lets go first of what nobody has renewed; but most files close sooner.
 */
static inline uint64_t renew_first_at(const struct fs *fs, uint64_t now)
{
	return now + MIN(SECOND / 2, fs->client->hold_time / 4);
}
