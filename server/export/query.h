/*
 * A request that names a path, with all that it takes to answer it. Queries touch no session or
 * worker, so any thread may run one.
 */
#pragma once

#include "server/io/descriptor.h"

struct query {
	const struct wire_request *request;
	struct wire_reply *reply;
	struct catalog *catalog;
	struct access access;
	uint32_t capabilities;
	const struct export *export; /* NULL for the directory of all exports */
	char *path;   /* within the export; terminated, and ours to cut up for a while */
	char *buffer; /* for the reply's data, of the request's length */
	struct descriptor *descriptor; /* the file, if it is open: the caller's reference */
	bool was_cold;                 /* it names a file on a local drive, which was not cached */
};

/*
 * Fills in the reply. With @quick it touches only what the kernel has cached, and returns false if
 * that is not enough.
 */
bool query_run(struct query *query, bool quick);
