/*
 * A call that was answered from memory stays listed until the server has answered it too. It shows
 * that more of its kind would hang, so those are not sent, and polling uses up no tags.
 */
#include "client/fs/outage.h"

#include <sys/stat.h>

#include "client/fs/access.h"
#include "client/fs/recall.h"

/* A lost connection is often back at once, but an unmount should not have to see to that. */
static bool server_is_away(const struct call *call)
{
	const struct client *client = call->fs->client;
	uint64_t lost_at = 0;

	if (client_state(client) != ROUTE_DOWN)
		return false;
	for (unsigned i = 0; i < client->route_count; i++)
		lost_at = MAX(lost_at, client->routes[i].lost_at);
	return call->outage.about == node_number(call->fs->tables.root) ||
	       call->waiter.caller.arrived_at >= lost_at + FALLBACK_WAIT;
}

/* The server walks whole paths, so a lookup that hangs holds up all beneath it. */
static bool holds_up(const struct call *overdue, const struct call *call)
{
	const struct tables *tables = &call->fs->tables;

	if (overdue->outage.operation != WIRE_LOOKUP)
		return overdue->outage.operation == call->outage.operation &&
		       overdue->outage.about == call->outage.about;
	for (const struct node *node = call->node; node; node = node_parent(tables, node)) {
		if (overdue->outage.about == node_number(node))
			return true;
	}
	return overdue->outage.about == call->outage.about;
}

static bool would_hang(const struct call *call)
{
	struct fs *fs = call->fs;
	bool hangs = server_is_away(call);

	if (hangs || !fs->overdue_count)
		return hangs;
	lock_take(&fs->tables.lock);
	list_for_each(overdue, &fs->overdue, struct call, outage.entry)
		hangs = hangs || holds_up(overdue, call);
	lock_drop(&fs->tables.lock);
	return hangs;
}

static bool fall_back(struct waiter *waiter)
{
	struct call *call = container_of(waiter, struct call, waiter);
	struct fs *fs = call->fs;

	if (!call->outage.answer(call))
		return false;
	lock_take(&fs->tables.lock);
	list_append(&fs->overdue, &call->outage.entry);
	fs->overdue_count++;
	call->outage.overdue = true;
	lock_drop(&fs->tables.lock);
	return true;
}

bool outage_answers(struct call *call, uint64_t about, enum wire_operation operation,
		    bool (*answer)(struct call *call))
{
	call->outage.about = about;
	call->outage.operation = operation;
	call->outage.answer = answer;
	if (would_hang(call) && answer(call)) {
		call_destroy(call, call->worker);
		return true;
	}
	call->waiter.fall_back = fall_back;
	return false;
}

/* No news for the kernel, and nothing from before the ESTALE that has made this thread try again.
 */
bool outage_attributes(const struct fs *fs, const struct caller *caller, const struct node *node,
		       struct wire_attributes *attributes, uint64_t *age)
{
	const struct last_seen *last = node && S_ISDIR(node->type) ? node_last_seen(node) : NULL;

	assert(lock_held(&fs->tables.lock));
	if (!last || node->outdated || last->attributes.permissions != node->noted_permissions ||
	    last->at <= node->expired_at || !access_is_fresh(fs, node, caller) ||
	    last->at <= fs->estate->stale_for[caller->thread % ARRAY_SIZE(fs->estate->stale_for)])
		return false;
	*attributes = last->attributes;
	*age = age_at(last->at, caller->arrived_at);
	return true;
}
