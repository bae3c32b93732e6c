/*
 * The exports and the keys that open them. A catalog never changes once it is in use, so any thread
 * that holds a reference may read it without a lock.
 */
#pragma once

#include <stdatomic.h>
#include <uthash.h>

#include "proto/auth.h"
#include "server/settings.h"

#define EXPORTS_MAX 1024

enum export_kind {
	EXPORT_DRIVE,
	EXPORT_TREE,
	EXPORT_STREAM
};

struct keyring {
	struct key keys[SETTING_TEXTS_MAX];
	char *paths[SETTING_TEXTS_MAX];
	unsigned count;
};

struct export
{
	char *name;
	char *path;        /* resolved anew for each request, so it may be swapped while we run */
	uint64_t id;       /* of the name and the path: the same in any catalog */
	char *mount_point; /* the one in fstab that it lies on, or NULL */
	struct stream *stream;
	struct space *space;
	struct keyring keys;
	UT_hash_handle by_name, by_id;

	/* The only fields that change. */
	_Atomic enum export_kind kind;
	atomic_bool guessed;                  /* the kind, since the path has been away so far */
	atomic_bool buffered, leases_refused; /* the log has said so */
};

struct catalog {
	atomic_uint references;
	struct export *exports, *exports_by_id;
	struct keyring keys;
	bool has_default_key;
};

/* What a client has proved. */
struct access {
	struct key key;
	bool everything;
};

/* Takes over the streams that it shares with @previous, which may be NULL. May block. */
int catalog_create(struct catalog **catalog, const struct settings *settings,
		   const struct catalog *previous, struct failure *failure);
struct catalog *catalog_hold(struct catalog *catalog);
void catalog_release(struct catalog *catalog);

/* Finds the key that made @proof. */
bool catalog_admit(const struct catalog *catalog, const struct auth_transcript *transcript,
		   const struct wire_proof *proof, struct access *access);
/* Brings @access from an earlier catalog up to date. False if its key opens nothing any more. */
bool catalog_readmit(const struct catalog *catalog, struct access *access);

/* These return NULL also for an export that @access does not open. */
const struct export *catalog_find(const struct catalog *catalog, const struct access *access,
				  const char *name, size_t length);
const struct export *catalog_find_id(const struct catalog *catalog, const struct access *access,
				     uint64_t id);

bool export_opens_to(const struct export *export, const struct access *access);

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared here */
#define catalog_for_each(item, catalog) \
	for (struct export *item = (catalog)->exports; item; item = item->by_name.next)
/* NOLINTEND(bugprone-macro-parentheses) */
