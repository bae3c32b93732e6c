/* Histograms, and the bounded tables of tallies. */
#include "proto/stats/tally.h"

#include <pthread.h>

#include "proto/base/clock.h"
#include "tests/unit/unit.h"

static struct tally_row *count(struct tally_table table, uint64_t key, uint64_t bytes, uint64_t now)
{
	struct tally_row *row = tally_find(table, key);
	char name[32];

	if (!row)
		row = tally_claim(table, key, key, name, sprintf(name, "%0*d", (int)(key % 30), 0),
				  now);
	counter_set(&row->used_at, now);
	tally_read(&row->tally, &(struct outcome){ .bytes = bytes });
	return row;
}

PROPERTY(a_time_lies_in_its_bucket, 2000)
{
	uint64_t time = chance_scale(60 * SECOND);
	unsigned bucket = histogram_bucket(time);

	assert_in_range(time, histogram_floor(bucket), histogram_floor(bucket + 1) - 1);
	assert_true(histogram_floor(bucket + 1) <= time + MAX(time / 4, MICROSECOND));
}

TEST(percentiles_of_an_even_spread)
{
	uint64_t counts[HISTOGRAM_BUCKETS] = {};

	assert_int_equal(histogram_percentile(counts, 0.5), 0);
	assert_int_equal(histogram_bucket(UINT64_MAX), HISTOGRAM_BUCKETS - 1);
	for (uint64_t i = 0; i < 1024; i++)
		counts[histogram_bucket(i * MICROSECOND)]++;
	assert_in_range(histogram_percentile(counts, 0.5), 511000, 513000);
	assert_in_range(histogram_percentile(counts, 0.99), 1012000, 1015000);
}

TEST(a_busy_row_outlasts_a_scan_but_not_a_long_rest)
{
	tally_place places[16] = {};
	struct tally_table table = TALLY_TABLE(places);

	count(table, 1, GIB, 0);
	for (uint64_t key = 2; key < 1000; key++)
		assert_int_equal(count(table, key, 4096, SECOND)->tally.bytes, 4096);
	assert_non_null(tally_find(table, 1));
	for (uint64_t key = 2; key < 1000; key++)
		count(table, key, 4096, 60 * SECOND);
	assert_null(tally_find(table, 1));
	tally_table_destroy(table);
}

PROPERTY(a_large_table_keeps_as_many_rows_as_there_can_be_exports, 20)
{
	tally_place places[4096] = {};
	uint64_t keys[1024];

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		count(TALLY_TABLE(places), keys[i] = chance_between(1, 1ULL << 62), 1, 0);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		assert_non_null(tally_find(TALLY_TABLE(places), keys[i]));
	tally_table_destroy(TALLY_TABLE(places));
}

TEST(a_long_name_keeps_its_end)
{
	tally_place places[4] = {};
	struct tally_copy copy;
	char name[1000];

	memset(name, 'a', sizeof(name));
	name[sizeof(name) - 1] = 'z';
	assert_true(
		tally_copy(tally_claim(TALLY_TABLE(places), 1, 0, name, sizeof(name), 0), &copy));
	assert_int_equal(strlen(copy.name), TALLY_NAME_SIZE - 1);
	assert_memory_equal(copy.name, "...a", 4);
	assert_int_equal(copy.name[TALLY_NAME_SIZE - 2], 'z');
	tally_table_destroy(TALLY_TABLE(places));
}

static tally_place shared[4];
static atomic_bool churned;

static void *churn(void *unused)
{
	for (uint64_t key = 1; key < 100000; key++)
		count(TALLY_TABLE(shared), key, key, 0);
	churned = true;
	return NULL;
}

TEST(a_copy_never_mixes_two_owners)
{
	struct tally_copy copy;
	pthread_t writer;

	assert_int_equal(pthread_create(&writer, NULL, churn, NULL), 0);
	for (unsigned i = 0; !churned; i++) {
		if (!tally_copy(shared[i % ARRAY_SIZE(shared)], &copy))
			continue;
		assert_int_equal(copy.tag, copy.key);
		assert_int_equal(strlen(copy.name), MAX(copy.key % 30, 1));
		assert_int_equal(copy.sums.values[SUM_bytes] % copy.key, 0);
	}
	pthread_join(writer, NULL);
	tally_table_destroy(TALLY_TABLE(shared));
}
