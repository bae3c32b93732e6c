/*
 * What each process of a mount holds, so that any one of them is enough to go on: the connection to
 * the kernel, the tables and the estate. None of it changes hands after the mounting; a new process
 * inherits the descriptors.
 */
#pragma once

#include <limits.h>

#include "client/fs/state.h"
#include "client/fuse/journal.h"

/* Raise it when a field of the estate, a node or a handle moves or changes its meaning. */
#define HOLDINGS_FORMAT 1
#define OPTIONS_TEXT_MAX (4 * PATH_MAX)

/* What a remount may change. */
struct terms {
	char options[OPTIONS_TEXT_MAX];
	struct host host;
	struct client_seed seed;
};

struct estate {
	uint32_t format, sizes[3]; /* first in every format */

	char directory[PATH_MAX];
	dev_t device;
	bool logs_to_syslog;
	atomic_bool ending;

	/* See seats.h. */
	pthread_mutex_t door, helm, oars[THREADS_MAX];
	_Atomic pid_t serving;
	atomic_int crashed_by; /* the signal, if it has had the time to say */

	atomic_uint remounts; /* the terms in force are those at this, modulo 2 */
	struct terms terms[2];
	struct fs_estate fs;
	struct journal_file journal;
};

enum holding {
	HOLDING_ESTATE,
	HOLDING_NODES,
	HOLDING_HANDLES,
	HOLDING_ABORT, /* /dev/null where the connection cannot be aborted */
	HOLDING_DEVICE /* and then its clones */
};

#define HOLDINGS_MAX (HOLDING_DEVICE + THREADS_MAX)

struct holdings {
	const char *source;
	struct estate *estate;
	int fds[HOLDINGS_MAX];
	unsigned count;
};

static inline struct terms *terms_at(struct estate *estate, unsigned remounts)
{
	return &estate->terms[remounts % ARRAY_SIZE(estate->terms)];
}

/* The estate alone. */
int holdings_create(struct holdings *holdings, const char *source, struct failure *failure);
/* Keeps a copy of @fd as the next. */
int holdings_add(struct holdings *holdings, int fd);
/* Maps the estate of inherited descriptors, if it has our format. */
int holdings_adopt(struct holdings *holdings, struct failure *failure);

/* Closes the connection; for good if that is the @last word, even where others still hold it. */
void holdings_let_go(struct holdings *holdings, bool last_word);
/* Likewise, and takes the mount off its directory unless somebody has done that. */
void holdings_unmount(struct holdings *holdings);
