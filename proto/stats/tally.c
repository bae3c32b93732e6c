/* Gives rows to keys, and copies them for other threads. */
#include "proto/stats/tally.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"

#define HALF_LIFE SECOND
#define ELLIPSIS "..."

/* A scan of a million small files must not push out a busy one, nor must that stay for ever. */
static uint64_t worth(const struct tally_row *row, uint64_t now)
{
	uint64_t idle = now - MIN(now, counter_get(&row->used_at));

	return (counter_get(&row->tally.bytes) + 1) >> MIN(idle / HALF_LIFE, 63);
}

static struct tally_row *make_room(struct tally_table table, uint64_t key, uint64_t now)
{
	struct tally_row *victim = NULL;

	for (unsigned i = 0; i < tally_reach(table); i++) {
		tally_place *place = tally_candidate(table, key, i);

		if (!*place) {
			*place = calloc(1, sizeof(*victim));
			return *place;
		}
		if (!victim || worth(*place, now) < worth(victim, now))
			victim = *place;
	}
	return victim;
}

/* Stores that release, and loads that acquire: who sees one of these has seen the key go to 0. */
static void publish(_Atomic uint64_t *word, uint64_t value)
{
	atomic_store_explicit(word, value, memory_order_release);
}

struct tally_row *tally_claim(struct tally_table table, uint64_t key, uint64_t tag,
			      const char *name, size_t length, uint64_t now)
{
	struct tally_row *row = make_room(table, key, now);
	uint64_t words[ARRAY_SIZE(row->name)] = {};
	size_t kept = MIN(length, TALLY_NAME_SIZE - 1);

	if (!row)
		return NULL;
	memcpy(words, name + length - kept, kept);
	if (kept < length)
		memcpy(words, ELLIPSIS, sizeof(ELLIPSIS) - 1);

	publish(&row->key, 0);
	for (size_t i = 0; i <= kept / sizeof(*words); i++)
		publish(&row->name[i], words[i]);
#define CLEAR(name, unit, help) publish(&row->tally.name, 0);
	TALLY_SUMS(CLEAR)
#undef CLEAR
	publish(&row->tally.latency_sum, 0);
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		publish(&row->tally.latency[i], 0);
	publish(&row->tag, tag);
	publish(&row->used_at, now);
	publish(&row->key, key);
	return row;
}

void tally_table_destroy(struct tally_table table)
{
	for (unsigned i = 0; i < table.size; i++)
		free(table.places[i]);
}

void sums_add_tally(struct sums *sums, const struct tally *tally)
{
#define ADD(name, unit, help) sums->values[SUM_##name] += tally->name;
	TALLY_SUMS(ADD)
#undef ADD
	sums->latency_sum += tally->latency_sum;
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		sums->latency[i] += tally->latency[i];
}

static void combine(struct sums *sums, const struct sums *other, uint64_t sign)
{
	for (unsigned i = 0; i < SUM_COUNT; i++)
		sums->values[i] += sign * other->values[i];
	sums->latency_sum += sign * other->latency_sum;
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		sums->latency[i] += sign * other->latency[i];
}

void sums_add(struct sums *sums, const struct sums *more)
{
	combine(sums, more, 1);
}

void sums_subtract(struct sums *sums, const struct sums *earlier)
{
	bool grown = sums->latency_sum >= earlier->latency_sum;

	for (unsigned i = 0; i < SUM_COUNT; i++)
		grown &= sums->values[i] >= earlier->values[i];
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
		grown &= sums->latency[i] >= earlier->latency[i];
	if (grown)
		combine(sums, earlier, -1);
}

bool tally_copy(const struct tally_row *row, struct tally_copy *copy)
{
	uint64_t words[ARRAY_SIZE(row->name)];

	if (!row)
		return false;
	*copy = (struct tally_copy){ .key = row->key };
	copy->used_at = row->used_at;
	copy->tag = row->tag;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = row->name[i];
	memcpy(copy->name, words, TALLY_NAME_SIZE - 1);
	sums_add_tally(&copy->sums, &row->tally);
	return copy->key && copy->key == row->key;
}
