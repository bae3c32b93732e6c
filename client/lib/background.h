/*
 * A loop that keeps turning although its user may be away for as long as it likes. The user turns
 * it between background_enter() and background_leave(), so the fast path has no hand-over; a thread
 * stands in once the user has stayed away for a moment. One user at a time.
 */
#pragma once

#include "proto/base/loop.h"

struct background {
	struct loop loop;
	atomic_bool prompt; /* the user may set this: stand in at once */

	pthread_mutex_t lock; /* held by whoever turns the loop */
	pthread_t thread;
	int bell;
	atomic_uint crossings; /* of the door, so odd while the user is in or waits to be */
	atomic_bool wants_bell, stopping;
};

int background_start(struct background *background, uint64_t spin_limit);
/* From outside. Nothing may be left on the loop. */
void background_stop(struct background *background);

void background_enter(struct background *background);
void background_leave(struct background *background);
