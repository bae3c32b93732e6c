/*
 * What the mount remembers of directories, so as to answer without asking the server. Like the
 * kernel's cache it may lag by attr_timeout, and like that it never stands in for an open's check.
 * All that takes a node needs the lock of the tables.
 */
#pragma once

#include "client/fs/state.h"

static inline uint64_t age_at(uint64_t seen_at, uint64_t now)
{
	return now - MIN(seen_at, now);
}

/* How long the kernel may trust what was true @age ago. */
uint64_t trust_time(const struct fs *fs, uint64_t age);
/* Needs the lock. Whether what the server showed at @seen_at may still be given out at @now. */
bool recall_is_current(const struct fs *fs, uint64_t seen_at, uint64_t now);

/* The flag for a request whose reply is to vouch for its path. */
unsigned walk_flag(const struct fs *fs);

/* The server had these @attributes of @node, which may be of any type, at @seen_at or later. */
void recall_note(struct fs *fs, const struct node *node, const struct wire_attributes *attributes,
		 uint64_t seen_at);
/* The reply to @request may vouch for the directories from @parent up. */
void recall_vouch(struct fs *fs, const struct node *parent, const struct request *request);
/* Takes the lock. Keeps a complete listing of @node, if all of it is of one settled version. */
void recall_keep(struct fs *fs, const struct node *node, struct shared_listing *shared);

/* NULL if nothing is remembered. */
struct known_directory *recall_directory(const struct fs *fs, const struct node *node);
/* Whether the directory that has @attributes is the one of @listing, and unchanged. */
bool recall_same_version(const struct listing *listing, const struct wire_attributes *attributes);

/* Whether @caller may be told remembered @attributes of @node. NULL is a new name in @parent. */
bool recall_may_tell(const struct fs *fs, const struct caller *caller, const struct node *parent,
		     const struct node *node, const struct wire_attributes *attributes,
		     uint64_t seen_at);
/* What @caller may be told of @name in @parent, which has @node or none, and when that was so. */
enum listing_verdict recall_name(struct fs *fs, const struct caller *caller,
				 const struct node *parent, const char *name,
				 const struct node *node, struct wire_attributes *attributes,
				 uint64_t *seen_at);
/* Likewise for a GETATTR of @node. */
bool recall_attributes(const struct fs *fs, const struct caller *caller, const struct node *node,
		       struct wire_attributes *attributes, uint64_t *seen_at);
