/* Gathering the names of a directory from a server that may forget where it was. */
#include "client/remote/listing.h"

#include "tests/unit/unit.h"

#define NAMES 300

static struct listing listing;
static char page[NAMES * WIRE_ENTRY_MAX];

static int absorb(size_t size, uint64_t next_cursor, int error)
{
	struct request request = {
		.buffer = page, .error = error, .received = size, .reply.position = next_cursor
	};

	return listing_absorb(&listing, &request, next_cursor);
}

/* A name is its inode number in decimal. Returns the new size of the page. */
static size_t append(size_t size, unsigned number)
{
	char name[16];
	struct wire_entry entry = { { .inode = number, .mode = S_IFREG },
				    name,
				    sprintf(name, "%u", number) };

	return size + wire_encode_entry(page + size, &entry);
}

static unsigned number_at(size_t index)
{
	struct wire_entry entry;
	char name[16];

	listing_entry(&listing, index, &entry);
	assert_int_equal(entry.name_length, sprintf(name, "%u", (unsigned)entry.attributes.inode));
	assert_memory_equal(entry.name, name, entry.name_length);
	return entry.attributes.inode;
}

static void shuffle(unsigned *order, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		unsigned other = chance_between(0, i);

		order[i] = i;
		order[i] = order[other];
		order[other] = i;
	}
}

PROPERTY(each_name_appears_once_and_keeps_its_place_across_restarts, 300)
{
	unsigned count = chance_scale(NAMES), restarts = chance_scale(20), order[NAMES],
		 placed[NAMES];
	bool seen[NAMES] = {};
	size_t known = 0;

	while (!listing.complete) {
		uint64_t at = listing.cursor, end = at + 1 + chance_scale(count);
		size_t size = 0;

		if (at && restarts && chance_one_in(3)) {
			restarts--;
			assert_int_equal(absorb(0, 0, -ECURSORLOST), 0);
			continue;
		}
		if (!at)
			shuffle(order, count);
		for (; at < MIN(end, count); at++)
			size = append(size, order[at]);
		assert_int_equal(absorb(size, at < count ? at : 0, 0), 0);
		for (assert_in_range(listing.count, known, count); known < listing.count; known++)
			placed[known] = number_at(known);
	}
	assert_int_equal(known, count);
	for (size_t i = 0; i < known; i++) {
		assert_int_equal(number_at(i), placed[i]);
		assert_false(seen[placed[i]]);
		seen[placed[i]] = true;
	}
	listing_reset(&listing);
}

TEST(a_bad_reply_changes_nothing)
{
	struct wire_entry entry;

	assert_int_equal(absorb(append(0, 1), 7, 0), 0);
	assert_int_equal(absorb(append(append(0, 2), 3) - 1, 8, 0), -EIO);
	assert_int_equal(absorb(0, 8, 0), -EIO); /* it would never end */
	assert_int_equal(absorb(0, 0, -EACCES), -EACCES);
	assert_int_equal(listing.count, 1);
	assert_int_equal(listing.cursor, 7);
	assert_false(listing.complete);
	assert_int_equal(listing_entry(&listing, 0, &entry), 7);
	listing_reset(&listing);
}

TEST(a_server_that_always_forgets_ends_in_an_error)
{
	int error = 0;

	for (int i = 0; i < 1000 && !error; i++)
		error = absorb(append(0, 1), 1, 0) ?: absorb(0, 0, -ECURSORLOST);
	assert_int_equal(error, -EIO);
	assert_int_equal(listing.count, 1);
	listing_reset(&listing);
}

/* Serves one name for each request, as if it were a page. */
static void serve_next(void)
{
	uint64_t at = listing.cursor;

	assert_int_equal(absorb(append(0, at), at + 1 < NAMES ? at + 1 : 0, 0), 0);
}

TEST(a_reader_so_slow_that_its_place_is_always_lost_takes_linear_time)
{
	unsigned requests = 0;

	for (size_t index = 0; index < NAMES; index++) {
		if (index && !listing_suffices(&listing, index))
			assert_int_equal(absorb(0, 0, -ECURSORLOST), 0);
		for (; !listing_suffices(&listing, index); requests++)
			serve_next();
		assert_int_equal(number_at(index), index);
	}
	assert_in_range(requests, NAMES, 3 * NAMES);
	listing_reset(&listing);
}

TEST(restarts_that_bring_new_names_never_add_up_to_an_error)
{
	while (!listing.complete) {
		assert_int_equal(absorb(0, 0, -ECURSORLOST), 0);
		for (size_t known = listing.count; listing.count == known;)
			serve_next();
	}
	assert_int_equal(listing.count, NAMES);
	listing_reset(&listing);
}

static enum listing_verdict find_beside(const char *listed, const char *name)
{
	struct wire_entry entry = { { .mode = S_IFREG }, listed, strlen(listed) };
	enum listing_verdict verdict;
	size_t index;

	assert_int_equal(absorb(wire_encode_entry(page, &entry), 0, 0), 0);
	assert_int_equal(listing_index(&listing), 0);
	verdict = listing_find(&listing, name, &index);
	listing_reset(&listing);
	return verdict;
}

TEST(a_name_is_missing_only_if_no_file_system_could_take_it_for_another)
{
	assert_int_equal(find_beside("Kelvin", "Kelvin"), NAME_LISTED);
	assert_int_equal(find_beside("Kelvin", "Kelvi"), NAME_MISSING);
	assert_int_equal(find_beside("Kelvin", "kELVIN"), NAME_UNKNOWN);
	assert_int_equal(find_beside("Kelvin", "\u212aelvin"), NAME_UNKNOWN);
	assert_int_equal(find_beside("\u212aelvin", "kelvin"), NAME_UNKNOWN);
	assert_int_equal(find_beside("\u212aelvin", "\u212aelvin"), NAME_LISTED);
}

static bool is_of_one_version(uint32_t flags, uint64_t first_change, uint64_t last_change)
{
	struct wire_attributes directory = { .mode = S_IFDIR, .flags = flags };
	struct request request = { .buffer = page, .received = append(0, 1) };
	bool result;

	request.reply = (struct wire_reply){ .body = WIRE_BODY_ATTRIBUTES,
					     .position = 1,
					     .version = wire_version(&directory) + first_change,
					     .attributes = directory };
	assert_int_equal(listing_absorb(&listing, &request, 0), 0);
	request.received = 0;
	request.reply = (struct wire_reply){ .version = wire_version(&directory) + last_change };
	assert_int_equal(listing_absorb(&listing, &request, 0), 0);
	result = listing.of_one_version;
	listing_reset(&listing);
	return result;
}

TEST(a_version_counts_if_it_had_settled_and_held_to_the_end)
{
	assert_true(is_of_one_version(WIRE_SETTLED, 0, 0));
	assert_false(is_of_one_version(0, 0, 0));
	assert_false(is_of_one_version(WIRE_SETTLED, 1, 0));
	assert_false(is_of_one_version(WIRE_SETTLED, 0, 1));
}
