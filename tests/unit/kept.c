/* The bound on kept listings. */
#include "client/fs/kept.h"

#include "tests/unit/unit.h"

static struct kept_listings kept = { { &kept.by_use, &kept.by_use }, .limit = KEPT_LISTINGS_SIZE };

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

TEST(open_directories_share_a_listing_and_lose_it_together)
{
	struct listing_holder holders[3] = {};
	struct shared_listing *keeper = NULL, *shared = keep(&keeper, KEPT_LISTINGS_SIZE / 2);
	size_t size = kept.size;

	kept_hold(&kept, &holders[0], shared);
	kept_hold(&kept, &holders[1], shared);
	shared_listing_release(shared);
	kept_drop(&kept, &keeper);
	assert_int_equal(kept.size, size);

	shared = shared_listing_create(0, false);
	kept_hold(&kept, &holders[2], shared);
	assert_true(holders[0].shared && holders[1].shared);
	shared->listing.size = KEPT_LISTINGS_SIZE / 2;
	kept_hold(&kept, &holders[2], shared);
	shared_listing_release(shared);
	assert_true(!holders[0].shared && !holders[1].shared && holders[2].shared);
	kept_hold(&kept, &holders[2], NULL);
	assert_int_equal(kept.size, 0);
}
