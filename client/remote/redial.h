/*
 * While one way to the server is failing, all queues share one series of dials along it, which
 * thins out as the outage lasts. On InfiniBand every dial is a query to the subnet manager.
 *
 * The turn goes to whoever asks first, so no queue depends on another. Any thread may call; a race
 * costs a dial at most. All zeros is a way that works.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "proto/base/clock.h"

struct redial {
	_Atomic uint64_t heard_at, failing_since, next_at;
};

/* The server, having proved itself, sent something at @time. */
void redial_heard(struct redial *redial, uint64_t time);
/* A dial has failed, or the connection that it made. */
void redial_failed(struct redial *redial, uint64_t dialled_at);

/* How long dials have been failing, or 0. */
uint64_t redial_outage(const struct redial *redial, uint64_t now);
/* Whether the caller may dial now. Turns come often enough to try each of @address_count. */
bool redial_take_turn(struct redial *redial, uint64_t now, unsigned address_count);
