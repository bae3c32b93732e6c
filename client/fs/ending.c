/* Neither when the kernel asked nor when it takes a reply can be seen, so this leaves a margin. */
#include "client/fs/ending.h"

#include "proto/base/clock.h"
#include "proto/base/macros.h"

#define MARGIN SECOND
#define NONE (-1)

bool ending_was_taken(const struct ending *ending, pid_t thread, uint64_t asked_at)
{
	bool safe = !ending->safe_for || ending->safe_for == thread;

	return asked_at >= ending->told_at && (safe || asked_at - ending->told_at >= MARGIN);
}

void ending_told(struct ending *ending, uint64_t size, pid_t thread, uint64_t now)
{
	bool alone = ending_was_taken(ending, thread, now);

	ending->safe_for = alone && thread ? thread : NONE;
	/* Or those who keep asking for the size of a file that was cut would bar its end for good.
	 */
	if (alone || size >= ending->size) {
		ending->size = size;
		ending->told_at = MAX(ending->told_at, now);
	}
}

void ending_forced(struct ending *ending, uint64_t size, uint64_t until)
{
	*ending = (struct ending){ .size = size, .told_at = until };
}
