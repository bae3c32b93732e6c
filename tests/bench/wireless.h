/*
 * An RDMA transport with no wire, to be linked in the place of the real one. The far end is a
 * script that runs on the link's own thread. Messages reach the link through a poller, as
 * completions do, and payloads are acknowledged but never moved, as if a NIC had done that.
 */
#pragma once

#include "proto/auth.h"
#include "proto/link/transport.h"

struct wireless {
	struct link link;
	struct poller poller;
	struct list arriving;
	struct watch alarm; /* for the first message that is not yet due */
	unsigned payloads;
	bool dialling;

	/* The far end's. */
	uint64_t delay; /* of what it says */
	unsigned messages_heard;
	struct auth_transcript transcript;
};

/* Each program defines these. */
void far_end_listen(struct listener *listener, const union address *address);
void far_end_accepted(struct wireless *wireless);
void far_end_hear(struct wireless *wireless, const void *message, size_t size);

void far_end_say(struct wireless *wireless, const void *message, size_t size);

/* Both ends' key, from the file that $PENSTOCK_BENCH_KEY names. */
extern struct key far_end_key;

/* The value of an environment variable that must be set. */
const char *far_end_setting(const char *name);
