/*
 * Decides which waiting request gets a worker's next slot. Pure policy: no I/O, clock or locks.
 *
 * Clients take turns by bytes served. Within a client, what a reader waits for goes before
 * read-ahead, but not for ever. Neither a client nor a lane (the reads, or the listings, of one
 * export) gets all slots.
 */
#pragma once

#include "proto/base/list.h"
#include "proto/base/share.h"
#include "server/io/courtesy.h"

/* So many may pass what is less urgent. Then it goes, since a reader may be waiting for it too. */
#define PASSES_MAX 32

/* One client. */
struct account {
	struct list entry, flows; /* it is listed while it has any flow */
	uint64_t served;
	unsigned held, demanded; /* slots; waiting tickets that are not read-ahead */
	bool congested;          /* set by the owner: its link has enough to send for now */
};

/* One request. The owner sets the first four fields. */
struct ticket {
	struct account *account;
	uint64_t lane;
	uint32_t size;
	bool ahead; /* cleared if too many have passed it */

	struct list entry;
	struct flow *flow; /* while it waits */
};

struct scheduler {
	struct shares slots;
	struct list accounts;
	uint64_t clock; /* in bytes served */
	uint64_t now;
	struct courtesy courtesy;
};

int scheduler_init(struct scheduler *scheduler, unsigned slots);
void scheduler_destroy(struct scheduler *scheduler);
void account_init(struct account *account);

int scheduler_submit(struct scheduler *scheduler, struct ticket *ticket, uint64_t now);
void scheduler_withdraw(struct ticket *ticket);

/* The ticket that now holds a slot, until scheduler_release(); or NULL. */
struct ticket *scheduler_next(struct scheduler *scheduler, uint64_t now);
void scheduler_release(struct scheduler *scheduler, struct ticket *ticket);
