/* The bound on kept listings. */
#include "client/fs/kept.h"

#include "tests/unit/unit.h"

static struct kept_listings kept = { { &kept.by_use, &kept.by_use } };

/* Returns it with a reference of the caller's. */
static struct shared_listing *keep(struct shared_listing **keeper, size_t size)
{
	struct shared_listing *shared = shared_listing_create(0, false);

	shared->listing.size = size;
	kept_add(&kept, keeper, shared);
	assert_true(kept.size <= KEPT_LISTINGS_SIZE);
	return shared;
}

TEST(the_least_recently_used_makes_room_and_lives_on_for_its_reader)
{
	struct shared_listing *first = NULL, *second = NULL, *third = NULL, *read;

	shared_listing_release(keep(&first, KEPT_LISTINGS_SIZE / 3));
	read = keep(&second, KEPT_LISTINGS_SIZE / 3);
	kept_touch(&kept, first);
	shared_listing_release(keep(&third, KEPT_LISTINGS_SIZE / 3));
	assert_true(first && !second && third);
	assert_int_equal(read->references, 1);
	shared_listing_release(read);

	shared_listing_release(keep(&third, KEPT_LISTINGS_SIZE));
	assert_true(first && !third);
	kept_drop(&kept, &first);
	assert_int_equal(kept.size, 0);
}
