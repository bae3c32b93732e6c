/*
 * Each seed picks a server, clients and readers, and the faults that they meet. After the faults,
 * every request must complete, and every buffer, descriptor and link come back.
 */
#include <inttypes.h>
#include <unistd.h>

#include "client/remote/rail.h"
#include "tests/simulation/reader.h"
#include "tests/simulation/world.h"
#include "tests/unit/unit.h"

#define CLIENTS_MAX 2
#define QUEUES_MAX 3
#define READERS_MAX 160
#define REQUESTS_PER_SEED 1000
#define RECOVERY_LIMIT (60 * SECOND)

static struct scene {
	struct client *clients[CLIENTS_MAX];
	int regions[CLIENTS_MAX];
	struct loop loops[QUEUES_MAX];
	struct queue *queues[QUEUES_MAX];
	struct reader readers[READERS_MAX];
	unsigned client_count, queue_count, reader_count;
	bool all_checksummed;
} scene;

static char buffers[READERS_MAX][READER_BUFFER_SIZE];
static struct failure failure;
static uint64_t reconnects, resends, reopens, checksum_errors, restarts;

#define any_of(...)                                                  \
	({                                                           \
		const char *const choices[] = { __VA_ARGS__ };       \
		choices[chance_between(0, ARRAY_SIZE(choices) - 1)]; \
	})

static void start_server(void)
{
	host_start((const char *[]){ "--key=key", "--listen=127.0.0.1", "--listen=127.0.0.2",
				     any_of("--workers=1", "--workers=2"),
				     any_of("--memory=4M", "--memory=8M"), "drive", "tree", NULL });
}

static void add_client(const char *overrides)
{
	const char *lists[] = { "key=key",
				any_of("transport=auto", "transport=rdma", "transport=tcp"),
				any_of("checksum=on", "checksum=auto", "checksum=off"),
				any_of("depth=1", "depth=4", "depth=64"),
				any_of("", "rail=127.0.0.2"),
				overrides };
	struct client **client = &scene.clients[scene.client_count];
	struct options options;

	options_init(&options);
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		assert_int_equal(options_parse(&options, lists[i], &failure), 0);
	scene.all_checksummed &=
		options.checksum == CHECKSUM_ON ||
		(options.checksum == CHECKSUM_AUTO && options.transport == TRANSPORT_TCP);
	assert_int_equal(client_create(client, "127.0.0.1:/", &options, &failure), 0);
	scene.regions[scene.client_count++] =
		client_register(*client, buffers, sizeof(buffers), &failure);
}

static void add_queue(void)
{
	struct client *client = scene.clients[scene.queue_count % scene.client_count];
	struct queue **queue = &scene.queues[scene.queue_count];
	struct loop *loop = &scene.loops[scene.queue_count++];

	assert_int_equal(loop_init(loop, 0), 0);
	assert_int_equal(queue_create(queue, client, loop, client->options.depth, &failure), 0);
	assert_int_equal(queue_connect(*queue, &failure), 0);
}

static void set_stage(void)
{
	world_begin();
	files_prepare();
	start_server();
	scene = (struct scene){ .all_checksummed = true };
}

static void set_scene(unsigned deadline_rate)
{
	uint64_t longest_pause = chance_between(1, 10) * 50 * MILLISECOND;
	uint64_t longest_read = chance_one_in(4) ? READER_BUFFER_SIZE : 64 * KIB;

	set_stage();
	for (uint64_t count = chance_between(1, CLIENTS_MAX); count; count--)
		add_client("");
	for (uint64_t count = chance_between(scene.client_count, QUEUES_MAX); count; count--)
		add_queue();
	scene.reader_count = 1 + chance_scale(READERS_MAX - 1);
	for (unsigned i = 0; i < scene.reader_count; i++) {
		unsigned queue = i % scene.queue_count;

		scene.readers[i] = (struct reader){ scene.queues[queue],
						    buffers[i],
						    scene.regions[queue % scene.client_count],
						    longest_pause,
						    longest_read,
						    deadline_rate };
		reader_start(&scene.readers[i]);
	}
}

static unsigned rate_or_never(unsigned low, unsigned high)
{
	return chance_one_in(2) ? 0 : chance_between(low, high);
}

static struct weather slow_weather(void)
{
	return (struct weather){
		.link_delay = chance_one_in(2) ? 100 * MICROSECOND : 50 * MILLISECOND,
		.byte_time = chance_between(0, 4),
		.disk_delay = rate_or_never(1, 10) * (chance_one_in(2) ? SECOND : MILLISECOND),
		.pool_delay = rate_or_never(1, 3000) * MILLISECOND,
		.cache_miss_rate = rate_or_never(1, 4),
		.strand_rate = rate_or_never(10, 100),
		.shares = chance_one_in(2),
		.bad_byte = chance_one_in(2) ? 0 : chance_scale(4 * MIB),
	};
}

static void cause_trouble(void)
{
	uint64_t trouble = chance_between(0, 9);

	if (trouble < 2) {
		if (trouble) /* a crash, of the server or of its machine */
			network_cut_all();
		host_stop();
		world_run_for(chance_scale(40 * SECOND));
		start_server();
		restarts++;
	} else if (trouble < 6) {
		network_fail(chance_one_in(3) ? LINK_TCP : LINK_RDMA, chance_between(1, 2),
			     chance_between(0, 6 * SECOND));
	} else {
		files_replace();
	}
}

static void run(unsigned trouble_rate)
{
	uint64_t enough = outcomes.requests + REQUESTS_PER_SEED;

	for (int round = 0; round < 1000 && outcomes.requests < enough; round++) {
		world_run_for(chance_between(0, 100 * MILLISECOND));
		if (chance_one_in(trouble_rate))
			cause_trouble();
	}
}

static void recover(uint64_t limit)
{
	uint64_t deadline = clock_now() + limit;

	weather = (struct weather){ .bad_byte = weather.bad_byte };
	for (unsigned i = 0; i < scene.reader_count; i++)
		reader_stop(&scene.readers[i]);
	for (unsigned i = 0; i < scene.reader_count; i++) {
		while (scene.readers[i].busy) {
			assert(clock_now() < deadline &&
			       "a request hangs, though all is well again");
			world_step(deadline);
		}
	}
	for (unsigned i = 0; i < scene.queue_count; i++)
		assert(!scene.queues[i]->reads.held);
}

static void clear_scene(void)
{
	for (unsigned i = 0; i < scene.reader_count; i++) {
		reader_stop(&scene.readers[i]);
		scene.readers[i].queue_is_ending = true;
	}
	for (unsigned i = 0; i < scene.queue_count; i++) {
		const struct client_counters *counters = &scene.queues[i]->counters;

		resends += counters->resends;
		reopens += counters->reopens;
		checksum_errors += counters->checksum_errors;
		queue_destroy(scene.queues[i]);
		loop_destroy(&scene.loops[i]);
	}
	for (unsigned i = 0; i < scene.client_count; i++) {
		reconnects += scene.clients[i]->reconnects;
		client_destroy(scene.clients[i]);
	}
	host_stop();
	for (unsigned i = 0; i < scene.reader_count; i++)
		reader_destroy(&scene.readers[i]);
	network_assert_idle();
}

PROPERTY(slow_links_and_drives_cost_no_connection, 60)
{
	uint64_t before = reconnects + resends;

	set_scene(0);
	weather = slow_weather();
	run(0);
	recover(RECOVERY_LIMIT);
	clear_scene();
	assert_int_equal(reconnects + resends, before);
}

PROPERTY(readers_go_on_within_a_second_of_the_servers_return, 100)
{
	uint64_t absence = chance_between(0, 20 * SECOND);
	bool restart = chance_one_in(2), unreachable = !restart || chance_one_in(2);

	set_scene(0);
	weather.link_delay = 100 * MICROSECOND;
	world_run_for(chance_scale(SECOND));
	for (unsigned kind = 0; unreachable && kind < LINK_KINDS; kind++) {
		network_fail(kind, 1, absence);
		network_fail(kind, 2, absence);
	}
	if (restart)
		host_stop();
	world_run_for(absence);
	if (restart)
		start_server();
	recover(SECOND);
	clear_scene();
}

/* For each route. */
static uint64_t rdma_dials_in(uint64_t time)
{
	uint64_t before = network_dials(LINK_RDMA);

	world_run_for(time);
	return (network_dials(LINK_RDMA) - before) / scene.clients[0]->route_count;
}

static bool all_queues_are_on_rdma(void)
{
	for (unsigned i = 0; i < scene.queue_count; i++) {
		if (scene.queues[i]->rails->connections[LINK_RDMA].state != CONNECTION_UP)
			return false;
	}
	return true;
}

static void connect_all_queues(void)
{
	set_stage();
	add_client("transport=auto");
	while (scene.queue_count < QUEUES_MAX)
		add_queue();
	weather.link_delay = 100 * MICROSECOND;
	world_run_for(chance_scale(SECOND));
}

PROPERTY(queues_share_their_dials_which_thin_out_in_a_long_outage, 6)
{
	uint64_t absence = 240 * SECOND;
	bool server_stops = chance_one_in(2);

	connect_all_queues();
	if (server_stops)
		host_stop();
	for (uint8_t host = 1; !server_stops && host <= 2; host++)
		network_fail(LINK_RDMA, host, absence);
	assert_in_range(rdma_dials_in(10 * SECOND), 1, QUEUES_MAX + 80);
	world_run_for(absence - 70 * SECOND);
	assert_in_range(rdma_dials_in(60 * SECOND), 12, 30);
	if (server_stops)
		start_server();
	world_run_for(8 * SECOND);
	assert_true(all_queues_are_on_rdma());
	clear_scene();
}

PROPERTY(all_queues_are_back_within_a_second_of_a_quick_restart, 30)
{
	connect_all_queues();
	host_stop();
	world_run_for(chance_between(0, 10 * SECOND));
	start_server();
	world_run_for(SECOND);
	assert_true(all_queues_are_on_rdma());
	clear_scene();
}

PROPERTY(faults_cost_no_byte_request_or_buffer, 240)
{
	set_scene(rate_or_never(20, 500));
	weather = slow_weather();
	weather.cut_rate = rate_or_never(30, 1000);
	weather.message_flip_rate = rate_or_never(30, 1000);
	weather.payload_flip_rate = scene.all_checksummed ? rate_or_never(30, 100) : 0;
	run(rate_or_never(3, 50));
	if (!chance_one_in(4))
		recover(RECOVERY_LIMIT);
	clear_scene();
}

struct lister {
	struct request request;
	struct listing listing;
};

static unsigned listers_left;

static void list_on(struct request *request)
{
	struct listing *listing = &container_of(request, struct lister, request)->listing;

	assert_int_equal(listing_absorb(listing, request, 0), 0);
	request->offset = listing->cursor;
	if (!listing->complete) {
		queue_submit(scene.queues[0], request);
		return;
	}
	assert_int_equal(listing->count, FOLDER_NAMES);
	listing_reset(listing);
	listers_left--;
}

/* As when each rank of a job lists the same large directory. */
TEST(hundreds_of_listings_at_once_all_finish)
{
	static struct lister listers[600];
	size_t count;

	set_stage();
	add_client("depth=1024");
	add_queue();
	weather.pool_delay = MILLISECOND;
	/* The server has raised the limit of open files, and gives listings a sixteenth of it. */
	count = MIN(ARRAY_SIZE(listers), (size_t)sysconf(_SC_OPEN_MAX) / 16);
	for (listers_left = 0; listers_left < count; listers_left++) {
		listers[listers_left].request =
			(struct request){ WIRE_LIST,
					  .length = KIB,
					  .buffer = buffers[0] + listers_left * KIB,
					  .region = scene.regions[0],
					  .path = "tree/folder",
					  .done = list_on };
		queue_submit(scene.queues[0], &listers[listers_left].request);
	}
	while (listers_left)
		world_step(NEVER);
	clear_scene();
}

TEST(every_kind_of_fault_was_met)
{
	const struct {
		const char *name;
		uint64_t count;
	} totals[] = {
		{ "requests", outcomes.requests },
		{ "MiB", outcomes.bytes / MIB },
		{ "listings", outcomes.listings },
		{ "read errors", outcomes.failed },
		{ "timeouts", outcomes.timed_out },
		{ "cancellations", outcomes.cancelled },
		{ "stale files", outcomes.stale },
		{ "shared KiB", host_shared_bytes() / KIB },
		{ "restarts", restarts },
		{ "reconnects", reconnects },
		{ "resends", resends },
		{ "reopens", reopens },
		{ "checksum errors", checksum_errors },
	};

	for (size_t i = 0; i < ARRAY_SIZE(totals); i++) {
		print_message("# %" PRIu64 " %s\n", totals[i].count, totals[i].name);
		assert_int_not_equal(totals[i].count, 0);
	}
}
