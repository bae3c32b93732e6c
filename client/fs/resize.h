/* Gives the kernel a new size for a file's node that it already holds. */
#pragma once

#include "client/fs/call.h"

/*
 * The server has shown @size. Goes on with @then, once the kernel may be told that; or sooner,
 * without call->resize.done, while an expiry of the node is being confirmed.
 */
void resize_start(struct call *call, uint64_t size, call_step *then);
/* Goes on with @then once the name of the call's outdated node no longer leads to it. */
void resize_expire_name(struct call *call, call_step *then);
/* Needs the lock of the tables. What a reply may give as the size. */
uint64_t resize_tellable(const struct node *node);
/* Goes on with @then when a resize or the stores of the call's node may have ended. */
void resize_await(struct call *call, call_step *then);
/* Needs the lock of the tables. Some have ended. */
void resize_wake_all(struct fs *fs);

/* Waits for the resizes and stores under way, and lets no more start. The workers must still be
 * running. */
void resizes_finish(struct fs *fs);
/* In the pool: ends a resize that a process left halfway, and that fs->resizes counts. */
void resize_finish_inherited(struct fs *fs, struct node *node);
