/*
 * Who serves a mount and who keeps it. The kernel vacates a seat when its holder dies.
 *
 * A killed process may last as long as one of its threads waits for a page, so the serving one's
 * seats are robust mutexes, which go with their threads: the helm with the main thread, and an oar
 * with each worker. The keeper's is a record lock, which lasts through exec().
 */
#pragma once

#include "client/fuse/holdings.h"

void seats_init(struct estate *estate);
void seat_take(pthread_mutex_t *seat);
void seat_leave(pthread_mutex_t *seat);

/*
 * Takes the helm once no earlier worker can read or answer a request. False if another process has
 * it, unless that is to be @displaced.
 */
bool seats_take_helm(const struct holdings *holdings, bool displace);
/* Returns when nobody has the helm, and nobody is just taking it over. */
void seats_await_empty_helm(struct estate *estate);
/* Whether some thread is left of another process that has had the helm. */
bool seats_predecessor_lingers(const struct holdings *holdings);

bool seats_become_keeper(const struct holdings *holdings);
void seats_resign_as_keeper(const struct holdings *holdings);
bool seats_have_keeper(const struct holdings *holdings);
void seats_await_no_keeper(const struct holdings *holdings);
