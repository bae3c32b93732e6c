/*
 * Linked with the wireless mount: counts and times its mount-wide locks, into the file that
 * $PENSTOCK_BENCH_LOCKS names. A time includes one reading of the clock.
 */
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/cache/lock.h"
#include "client/cache/meter.h"
#include "tests/bench/wireless.h"
#include "tests/support/replace.h"

/* As paths.py reads it. Each pair changes under the lock that it is about. */
static struct {
	counter bytes;
	struct usage {
		counter acquisitions, nanoseconds;
	} slots, tables, habits;
} * counts;

static uint64_t taken_at[LOCK_RANKS];

ORIGINAL(lock_take);
ORIGINAL(lock_drop);
ORIGINAL(meter_served);

__attribute__((constructor)) static void map_counts(void)
{
	const char *path = far_end_setting("PENSTOCK_BENCH_LOCKS");
	int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0 || ftruncate(fd, sizeof(*counts)))
		err(1, "%s", path);
	counts = mmap(NULL, sizeof(*counts), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (counts == MAP_FAILED)
		err(1, "%s", path);
	close(fd);
}

static struct usage *usage_of(const struct lock *lock)
{
	switch (lock->rank) {
	case LOCK_SLOTS:
		return &counts->slots;
	case LOCK_TABLES:
		return &counts->tables;
	case LOCK_HABITS:
		return &counts->habits;
	default:
		return NULL;
	}
}

REPLACE(void, lock_take, struct lock *lock)
{
	original_lock_take(lock);
	if (usage_of(lock))
		taken_at[lock->rank] = clock_now();
}

REPLACE(void, lock_drop, struct lock *lock)
{
	struct usage *usage = usage_of(lock);

	if (usage) {
		counter_add(&usage->nanoseconds, clock_now() - taken_at[lock->rank]);
		counter_add(&usage->acquisitions, 1);
	}
	original_lock_drop(lock);
}

REPLACE(void, meter_served, struct mount_meter *meter, const struct file_label *file, pid_t thread,
	uid_t user, const struct outcome *outcome, uint64_t now)
{
	counts->bytes += outcome->bytes;
	original_meter_served(meter, file, thread, user, outcome, now);
}
