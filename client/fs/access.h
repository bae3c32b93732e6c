/*
 * Makes sure that the kernel has judged a caller by the server's present permissions. It does the
 * judging, since requests lack the caller's groups; but it trusts what it holds for attr_timeout.
 */
#pragma once

#include "client/fs/call.h"

/* The flag for a request whose reply will be checked. */
unsigned access_flag(const struct fs *fs);
/*
 * Whether to repeat the request before acting on its reply, which is about call->node or @name in
 * it. True once at most.
 */
bool access_asks_again(struct call *call, const char *name);
/* Needs the lock of the tables. The server has shown @call these @attributes of @node. */
void access_compare(const struct call *call, struct node *node,
		    const struct wire_attributes *attributes);
/* Needs the lock of the tables. Expires it as if its permissions had changed to @attributes. */
void access_expire(struct fs *fs, struct node *node, const struct wire_attributes *attributes);
/* For a node that a process has left expiring. */
void access_finish_expiry(struct fs *fs, struct node *node);
/* Needs the lock of the tables. Whether no node from @node up has expired since @caller set out. */
bool access_is_fresh(const struct fs *fs, const struct node *node, const struct caller *caller);

/*
 * Checks the reply's path_permissions against the directories from @parent up. Goes on with @then
 * if the caller was judged by those, and by what was compared for its node. Else answers ESTALE.
 */
void access_check(struct call *call, struct node *parent, call_step *then);
/* Answers @error. The kernel tries again after ESTALE, but only once: so all is put right first. */
void access_fail(struct call *call, struct node *parent, int error);
/*
 * The caller looks up the directory @name, which the kernel holds. It will be judged for that only
 * afterwards, so new permissions there need not cost it a try. Goes on with @then.
 */
void access_enter(struct call *call, const char *name, call_step *then);
