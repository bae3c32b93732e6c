/* The buffers that a client takes must leave room for what a ConnectX pins for its links. */
#include "client/remote/client.h"
#include "tests/support/replace.h"
#include "tests/unit/unit.h"

#define QUEUES 8
#define BUFFERS (128 * MIB)

static size_t limit;
static int page_size;

REPLACE(size_t, memlock_limit, void)
{
	return limit;
}

REPLACE(int, getpagesize, void)
{
	return page_size;
}

static size_t buffers_beside(size_t link_size, unsigned depth)
{
	struct client client = { .options.depth = depth, .route_count = 1 };
	size_t size = BUFFERS;
	struct failure failure;

	client.routes[0].state = ROUTE_RDMA;
	limit = BUFFERS + QUEUES * link_size;
	assert_int_equal(client_fit_memlock(&client, QUEUES, &size, &failure), 0);
	return size;
}

TEST(links_get_what_mlx5_needs_and_not_much_more)
{
	static const struct {
		unsigned page_size, depth;
		size_t needed;
	} cases[] = { { 4 * KIB, 64, 272 * KIB },
		      { 64 * KIB, 64, 448 * KIB },
		      { 4 * KIB, 1024, 880 * KIB } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		page_size = (int)cases[i].page_size;
		assert_true(buffers_beside(cases[i].needed - 1, cases[i].depth) < BUFFERS);
		assert_int_equal(buffers_beside(cases[i].needed * 5 / 4, cases[i].depth), BUFFERS);
	}
}
