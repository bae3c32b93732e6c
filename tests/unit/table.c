/* The table of numbered records. */
#include "client/fs/table.h"

#include "tests/unit/unit.h"

#define HELD 3000

static struct table table;

static off_t memory_used(void)
{
	struct stat status;

	assert_int_equal(fstat(table.fd, &status), 0);
	return status.st_blocks * 512;
}

PROPERTY(a_number_finds_its_own_record_or_none, 10)
{
	static struct held {
		uint64_t number, earlier;
		size_t size;
	} held[HELD];
	uint64_t listed = 0;

	memset(held, 0, sizeof(held));
	assert_int_equal(table_init(&table, "test", sizeof(struct held *)), 0);
	for (int step = 0; step < 20 * HELD; step++) {
		struct held *each = &held[chance_scale(HELD - 1)];
		struct record *record = table_find(&table, each->number);
		uint8_t mark = each - held;

		assert_null(table_find(&table, each->earlier));
		assert_true(!record == !each->number);
		if (record) {
			assert_int_equal(((uint8_t *)record)[each->size - 1], mark);
			assert_ptr_equal(*(struct held **)table_local(&table, record), each);
			*each = (struct held){ .earlier = each->number };
			table_remove(&table, record);
			continue;
		}
		each->size =
			sizeof(*record) + 1 + chance_scale(TABLE_RECORD_MAX - sizeof(*record) - 1);
		record = table_add(&table, each->size);
		assert_int_equal(((uint8_t *)record)[each->size - 1], 0);
		assert_null(*(struct held **)table_local(&table, record));
		memset(record + 1, mark, each->size - sizeof(*record));
		*(struct held **)table_local(&table, record) = each;
		each->number = record->number;
	}
	for (struct record *record = table_next(&table, 0); record;
	     record = table_next(&table, record->number))
		listed++;
	assert_int_equal(listed, table.count);
	table_destroy(&table);
}

TEST(memory_goes_back_with_the_records)
{
	struct record *record;
	off_t full;

	assert_int_equal(table_init(&table, "test", 1), 0);
	for (int i = 0; i < 100000; i++)
		assert_non_null(table_add(&table, 100));
	full = memory_used();
	assert_in_range(full, 100000 * 100, 100000 * 120);
	for (uint64_t number = 0; (record = table_next(&table, number));
	     table_remove(&table, record))
		number = record->number;
	assert_int_equal(table.count, 0);
	assert_true(memory_used() < full / 100);
	table_destroy(&table);
}

TEST(when_numbers_come_round_the_generation_differs)
{
	struct record first, *second;

	assert_int_equal(table_init(&table, "test", 1), 0);
	*table.serial = 7;
	first = *(struct record *)table_add(&table, 32);
	table_remove(&table, table_find(&table, first.number));
	*table.serial = 7 + (1ULL << 34);
	second = table_add(&table, 32);
	assert_int_equal(second->number, first.number);
	assert_int_not_equal(second->generation, first.generation);

	table_remove(&table, second);
	*table.serial = (1ULL << 34) - 1;
	assert_true(((struct record *)table_add(&table, 32))->number > 1);
	table_destroy(&table);
}
