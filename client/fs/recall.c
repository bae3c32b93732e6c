/*
 * A directory's attributes are remembered with the time at which the server last showed them. Each
 * reply to an open has a fold of the attributes on its path; if ours give the same, all are seen
 * again. A kept listing has the attributes of its names as of its fetch, and the names themselves
 * for as long as the directory is seen unchanged.
 *
 * After ESTALE, do_filp_open() walks once more and needs the truth, but its lookups look like any
 * others. So nothing from before the last ESTALE is given out, to anybody:
 *
 *	change on the server, OPEN, ESTALE, [what is seen from here on has the change], LOOKUP
 */
#include "client/fs/recall.h"

#include <sys/stat.h>

#include "client/fs/access.h"

#define FOR_EVER (1000000000 * SECOND)
#define OPEN_TO_ALL 0555

uint64_t trust_time(const struct fs *fs, uint64_t age)
{
	uint64_t limit = fs->options->attr_timeout;

	return fs->options->immutable ? FOR_EVER : limit - MIN(limit, age);
}

unsigned walk_flag(const struct fs *fs)
{
	return fs->options->immutable ? 0 : WIRE_WALK;
}

static bool is_since_last_surprise(const struct fs *fs, uint64_t seen_at)
{
	assert(lock_held(&fs->tables.lock));
	return seen_at > fs->estate->stale_at && seen_at > fs->expired_at;
}

bool recall_is_current(const struct fs *fs, uint64_t seen_at, uint64_t now)
{
	return is_since_last_surprise(fs, seen_at) && trust_time(fs, age_at(seen_at, now));
}

struct known_directory *recall_directory(const struct fs *fs, const struct node *node)
{
	assert(lock_held(&fs->tables.lock));
	return S_ISDIR(node->type) ? node_local(&fs->tables, node)->directory : NULL;
}

bool recall_same_version(const struct listing *listing, const struct wire_attributes *attributes)
{
	return wire_same_identity(&listing->directory.identity, &attributes->identity) &&
	       wire_version(&listing->directory) == wire_version(attributes);
}

static void note_for_outages(struct last_seen *last, const struct wire_attributes *attributes,
			     uint64_t seen_at)
{
	if (seen_at < last->at)
		return;
	last->at = 0;
	atomic_signal_fence(memory_order_seq_cst);
	last->attributes = *attributes;
	last->at = seen_at;
}

void recall_note(struct fs *fs, const struct node *node, const struct wire_attributes *attributes,
		 uint64_t seen_at)
{
	struct known_directory *known = recall_directory(fs, node);

	if (!known && S_ISDIR(node->type))
		known = node_local(&fs->tables, node)->directory =
			table_allocate(&fs->tables.nodes, sizeof(*known));
	if (!known || seen_at < known->seen_at)
		return;
	known->attributes = *attributes;
	known->seen_at = seen_at;
	note_for_outages(node_last_seen(node), attributes, seen_at);
	if (known->listing && !recall_same_version(&known->listing->listing, attributes))
		kept_drop(&fs->tables.kept, &known->listing);
}

/* The directory of all exports is made up, and no part of the server's fold. */
static bool is_folded(const struct fs *fs, const struct node *node)
{
	return node && (node->parent || *fs->tables.root_path);
}

/* 0 if one of them is not remembered. */
static uint64_t fold(const struct fs *fs, const struct node *node)
{
	const struct known_directory *known;
	uint64_t above;

	if (!is_folded(fs, node))
		return fs->estate->attributes_above_root;
	known = recall_directory(fs, node);
	above = known ? fold(fs, node_parent(&fs->tables, node)) : 0;
	return above ? wire_mix(above, wire_attributes_digest(&known->attributes)) : 0;
}

/* A fresh ctime may hide a change that the fold does not show, such as a new extended attribute. */
void recall_vouch(struct fs *fs, const struct node *parent, const struct request *request)
{
	if (!request->reply.path_attributes || fold(fs, parent) != request->reply.path_attributes)
		return;
	for (; is_folded(fs, parent); parent = node_parent(&fs->tables, parent)) {
		struct known_directory *known = recall_directory(fs, parent);

		if ((known->attributes.flags & WIRE_SETTLED) &&
		    known->seen_at < request->submitted_at) {
			known->seen_at = request->submitted_at;
			note_for_outages(node_last_seen(parent), &known->attributes,
					 known->seen_at);
		}
	}
}

void recall_keep(struct fs *fs, const struct node *node, struct shared_listing *shared)
{
	struct listing *listing = &shared->listing;
	struct known_directory *known;

	if (shared->from || !listing->complete || !listing->of_one_version ||
	    listing_index(listing))
		return;
	lock_take(&fs->tables.lock);
	recall_note(fs, node, &listing->directory, shared->asked_at);
	known = recall_directory(fs, node);
	if (known && recall_same_version(listing, &known->attributes))
		kept_add(&fs->tables.kept, &known->listing, shared);
	lock_drop(&fs->tables.lock);
}

/* Whatever would be news to a node is left to the server, and so to the checks of access.c. */
bool recall_may_tell(const struct fs *fs, const struct caller *caller, const struct node *parent,
		     const struct node *node, const struct wire_attributes *attributes,
		     uint64_t seen_at)
{
	if (!(attributes->flags & WIRE_SETTLED) ||
	    !recall_is_current(fs, seen_at, caller->arrived_at) ||
	    !access_is_fresh(fs, node ?: parent, caller))
		return false;
	return !node || (!node->outdated && seen_at >= node->noted_at &&
			 attributes->permissions == node->permissions &&
			 (!node->parent || node_has_version(node, attributes)));
}

static bool recall_own(const struct fs *fs, const struct caller *caller, const struct node *node,
		       struct wire_attributes *attributes, uint64_t *seen_at)
{
	const struct known_directory *known = recall_directory(fs, node);

	if (!known || !recall_may_tell(fs, caller, NULL, node, &known->attributes, known->seen_at))
		return false;
	*attributes = known->attributes;
	*seen_at = known->seen_at;
	return true;
}

/* What was seen after the caller had arrived is as good as an answer to a question of its own. */
static bool may_tell_missing(const struct fs *fs, const struct caller *caller, uint64_t seen_at)
{
	return is_since_last_surprise(fs, seen_at) &&
	       (fs->options->immutable ||
		caller->arrived_at <= seen_at + fs->options->negative_timeout);
}

enum listing_verdict recall_name(struct fs *fs, const struct caller *caller,
				 const struct node *parent, const char *name,
				 const struct node *node, struct wire_attributes *attributes,
				 uint64_t *seen_at)
{
	const struct known_directory *known = recall_directory(fs, parent);
	enum listing_verdict verdict;
	struct wire_entry entry;
	size_t index;

	if (node && recall_own(fs, caller, node, attributes, seen_at))
		return NAME_LISTED;
	if (!known || !known->listing)
		return NAME_UNKNOWN;
	kept_touch(&fs->tables.kept, known->listing);
	verdict = listing_find(&known->listing->listing, name, &index);
	if (verdict == NAME_LISTED) {
		*seen_at = listing_entry(&known->listing->listing, index, &entry);
		*attributes = entry.attributes;
		return recall_may_tell(fs, caller, parent, node, attributes, *seen_at)
			       ? NAME_LISTED
			       : NAME_UNKNOWN;
	}
	*seen_at = known->seen_at;
	return !node && may_tell_missing(fs, caller, *seen_at) ? verdict : NAME_UNKNOWN;
}

/* Before it refuses anybody, fuse_permission() sends one GETATTR, which has to be the truth. */
bool recall_attributes(const struct fs *fs, const struct caller *caller, const struct node *node,
		       struct wire_attributes *attributes, uint64_t *seen_at)
{
	return recall_own(fs, caller, node, attributes, seen_at) &&
	       (!fs->kernel_judges || ((attributes->mode & OPEN_TO_ALL) == OPEN_TO_ALL &&
				       !(attributes->flags & WIRE_HAS_ACL)));
}
