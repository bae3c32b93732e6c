/*
 * Times a worker's reads, and tallies them by export, rail and client. The worker's thread calls;
 * stats.c reads the tallies from another.
 */
#pragma once

#include "proto/base/address.h"
#include "proto/stats/tally.h"

struct job;
struct session;

struct meter {
	counter in_flight, buffers_in_use;
	struct tally served;
	tally_place exports[4096], rails[64];
	tally_place clients[4096]; /* tagged with the kind of link */
};

struct session_meter {
	struct address_text client, rail;
	uint64_t client_key, rail_key;
	unsigned kind;
	uint64_t backed_up_at; /* when replies were last seen waiting for the link */
};

struct job_meter {
	uint64_t arrived_at, network_wait, answered_at;
	bool at_drive;
};

void meter_destroy(struct meter *meter);
void meter_session_opened(struct session *session);

/* The job has been given a slot; has its answer; has given the slot back for good. */
void meter_dispatched(struct job *job);
void meter_answered(struct job *job);
void meter_ended(struct job *job);
