/* Mutexes, with a count of each rank that a thread holds. */
#include "client/cache/lock.h"

static __thread unsigned held[LOCK_RANKS];

void lock_init(struct lock *lock, enum lock_rank rank)
{
	/* Most are held for well under a microsecond, which is less than going to sleep takes. */
	*lock = (struct lock){ .mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .rank = rank };
}

static bool note_taken(struct lock *lock)
{
	atomic_store_explicit(&lock->holder, held, memory_order_relaxed);
	return ++held[lock->rank];
}

void lock_take(struct lock *lock)
{
	for (unsigned rank = lock->rank; rank < LOCK_RANKS; rank++)
		assert(!held[rank]);
	pthread_mutex_lock(&lock->mutex);
	note_taken(lock);
}

bool lock_try(struct lock *lock)
{
	return !pthread_mutex_trylock(&lock->mutex) && note_taken(lock);
}

void lock_drop(struct lock *lock)
{
	held[lock->rank]--;
	atomic_store_explicit(&lock->holder, NULL, memory_order_relaxed);
	pthread_mutex_unlock(&lock->mutex);
}

bool lock_held(const struct lock *lock)
{
	return atomic_load_explicit(&lock->holder, memory_order_relaxed) == held;
}
