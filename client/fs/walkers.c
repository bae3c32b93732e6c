/* The table of threads that list directories. */
#include "client/fs/walkers.h"

#include "proto/base/clock.h"

/* More than one, because a walker may go down into a subdirectory before it looks at the files. */
#define TESTS_TO_CONVINCE 3
#define WALK_PAUSE_MAX (2 * SECOND)

static struct walker *lock_walker(struct walkers *walkers, pid_t thread)
{
	pthread_mutex_lock(&walkers->lock);
	return &walkers->table[thread % ARRAY_SIZE(walkers->table)];
}

enum listing_detail walkers_choose(struct walkers *walkers, pid_t thread, uint64_t now)
{
	struct walker *walker = lock_walker(walkers, thread);
	enum listing_detail detail = DETAIL_ALL;

	if (walker->thread != thread || now > walker->seen_at + WALK_PAUSE_MAX)
		*walker = (struct walker){ .thread = thread };
	else if (thread && !walker->wants_attributes)
		detail = walker->tests < TESTS_TO_CONVINCE ? DETAIL_ALL_BUT_ONE : DETAIL_NAMES;
	walker->seen_at = now;
	pthread_mutex_unlock(&walkers->lock);
	return detail;
}

void walkers_tested(struct walkers *walkers, pid_t thread)
{
	struct walker *walker = lock_walker(walkers, thread);

	walker->tests += walker->thread == thread;
	pthread_mutex_unlock(&walkers->lock);
}

void walkers_missed(struct walkers *walkers, pid_t thread)
{
	struct walker *walker = lock_walker(walkers, thread);

	walker->wants_attributes |= walker->thread == thread;
	pthread_mutex_unlock(&walkers->lock);
}
