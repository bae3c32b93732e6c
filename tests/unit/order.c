/* Places in a directory outlast its descriptor and its changes. */
#include "server/export/order.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/scratch.h"
#include "tests/unit/unit.h"

#define NAMES 300

static void set_name(unsigned number, bool present)
{
	char path[32];

	snprintf(path, sizeof(path), "folder/%u", number);
	if (present)
		mknod(path, S_IFREG | 0600, 0);
	else
		unlink(path);
}

/* Whatever the scratch folder lies on, it can be sorted too. */
static void open_at(struct order *order, uint64_t place, bool sorted)
{
	assert_false(order_open(order, "folder", !sorted, place));
	if (sorted) {
		order->kind = ORDER_SORTED;
		sorted_begin(&order->sorted, place);
	}
	order->batch_max = chance_between(8, NAMES);
}

PROPERTY(names_that_stay_come_once_however_often_the_directory_is_reopened, 20)
{
	bool sorted = chance_one_in(2), changed[NAMES] = {};
	unsigned seen[NAMES] = {};
	struct found_name found;
	struct order order;
	int result;

	scratch_enter();
	mkdir("folder", 0700);
	for (unsigned i = 0; i < NAMES; i++)
		set_name(i, true);
	open_at(&order, 0, sorted);
	while ((result = order_next(&order, &found)) > 0) {
		unsigned other = chance_between(0, NAMES / 2);

		seen[strtoul(found.name, NULL, 10)]++;
		assert_in_range(found.place, WIRE_PLACE_MIN, INT64_MAX);
		assert_true(order.sorted.count <= order.batch_max);
		changed[other] = true;
		set_name(other, chance_one_in(3));
		if (chance_one_in(20)) {
			order_close(&order);
			open_at(&order, found.place, sorted);
		}
	}
	assert_int_equal(result, 0);
	order_close(&order);
	for (unsigned i = 0; i < NAMES; i++)
		assert_true(changed[i] || seen[i] == 1);
}

static void sort_numbers(struct sorted_names *sorted, uint64_t place)
{
	char name[16];

	sorted_begin(sorted, place);
	for (unsigned i = 0; i < 2 * NAMES; i++) {
		snprintf(name, sizeof(name), "%u", i / 2);
		assert_false(
			sorted_add(sorted, &(struct found_name){ i / 2, .name = name }, SIZE_MAX));
	}
	sorted_finish(sorted);
}

TEST(a_place_that_a_32_bit_program_has_cut_still_leads_to_the_next_name)
{
	struct found_name found, next, again;
	struct sorted_names all, rest;
	unsigned count = 1;

	sort_numbers(&all, 0);
	for (sorted_next(&all, &found); sorted_next(&all, &next); found = next, count++) {
		assert_true((int32_t)found.place >= WIRE_PLACE_MIN);
		sort_numbers(&rest, (int32_t)found.place);
		assert_true(sorted_next(&rest, &again));
		assert_int_equal(again.inode, next.inode);
		sorted_reset(&rest);
	}
	assert_int_equal(count, NAMES);
	sorted_reset(&all);
}
