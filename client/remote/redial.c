/* The pace of dials in an outage. */
#include "client/remote/redial.h"

#include "proto/base/hash.h"
#include "proto/base/macros.h"

/* Waiting for the next dial adds a small part to an outage: under a second to one of 20 s. */
#define OUTAGE_PER_PAUSE 32
#define PAUSE_MIN (250 * MILLISECOND)
#define PAUSE_MAX (4 * SECOND)

static bool is_failing(const struct redial *redial)
{
	return redial->failing_since > redial->heard_at;
}

void redial_heard(struct redial *redial, uint64_t time)
{
	if (time > redial->heard_at)
		redial->heard_at = time;
}

/* A dial from before the server's last word says nothing of the present. */
void redial_failed(struct redial *redial, uint64_t dialled_at)
{
	if (is_failing(redial) || dialled_at <= redial->heard_at)
		return;
	redial->next_at = 0;
	redial->failing_since = dialled_at;
}

uint64_t redial_outage(const struct redial *redial, uint64_t now)
{
	uint64_t since = redial->failing_since;

	return is_failing(redial) && now > since ? now - since : 0;
}

bool redial_take_turn(struct redial *redial, uint64_t now, unsigned address_count)
{
	uint64_t pause = redial_outage(redial, now) / OUTAGE_PER_PAUSE, due = redial->next_at;

	if (!is_failing(redial))
		return true;
	pause = MIN(MAX(pause, PAUSE_MIN), PAUSE_MAX) / address_count;
	/* Hosts that lost the server together drift apart, since their clocks differ. */
	pause -= hash64(0, &now, sizeof(now)) % (pause / 2);
	return now >= due && atomic_compare_exchange_strong(&redial->next_at, &due, now + pause);
}
