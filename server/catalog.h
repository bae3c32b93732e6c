/*
 * The exports and the keys that open them. A catalog never changes once it is in use, so any thread
 * that holds a reference may read it without a lock.
 */
#pragma once

#include <stdatomic.h>
#include <uthash.h>

#include "proto/auth.h"
#include "proto/base/setting.h"

#define EXPORTS_MAX 1024

enum export_kind {
	EXPORT_DRIVE,
	EXPORT_TREE,
	EXPORT_STREAM
};

struct export
{
	char *name;
	char *path;  /* resolved anew for each request, so it may be swapped while we run */
	uint64_t id; /* of the name and the path: the same in any catalog */
	enum export_kind kind;
	struct stream *stream;
	bool has_key;
	struct key key;
	atomic_bool buffered; /* the one field that changes: the log has said so */
	UT_hash_handle by_name, by_id;
};

struct catalog {
	atomic_uint references;
	struct export *exports, *exports_by_id;
	struct key keys[SETTING_TEXTS_MAX];
	unsigned key_count;
};

/* What a client has proved. */
struct access {
	struct key key;
	bool everything;
};

struct catalog *catalog_create(void);
struct catalog *catalog_hold(struct catalog *catalog);
void catalog_release(struct catalog *catalog);

/* Adds what [NAME=]PATH names. */
int catalog_add_export(struct catalog *catalog, const char *argument, struct failure *failure);
int catalog_add_key(struct catalog *catalog, const char *path, struct failure *failure);

/* Finds the key that made @proof. */
bool catalog_admit(const struct catalog *catalog, const struct auth_transcript *transcript,
		   const struct wire_proof *proof, struct access *access);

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
