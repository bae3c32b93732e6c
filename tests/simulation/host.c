/* Runs the real server without its threads, and keeps this machine from showing through. */
#include <err.h>
#include <fcntl.h>
#include <unistd.h>

#include "server/export/query.h"
#include "server/worker.h"
#include "tests/simulation/world.h"
#include "tests/support/chance.h"
#include "tests/support/replace.h"

#define ARGUMENTS_MAX 32
#define STOP_LIMIT (60 * SECOND)

ORIGINAL(query_run);

static struct settings settings;
static struct server server;
static uint64_t shared_bytes;

REPLACE(int, worker_start, struct worker *worker, struct failure *failure)
{
	return 0;
}

REPLACE(bool, worker_join, struct worker *worker, uint64_t deadline)
{
	deadline += STOP_LIMIT;
	while (!worker->stopping || !list_empty(&worker->sessions) ||
	       !list_empty(&worker->stranded)) {
		assert(clock_now() < deadline && "a job never ended");
		world_step(deadline);
	}
	assert(worker->blocks.free_count + worker->blocks.shared_count == worker->blocks.count &&
	       "a slot was lost");
	assert(!worker->scheduler.slots.held && list_empty(&worker->scheduler.accounts));
	assert(!worker->connections);
	shared_bytes += counter_get(&worker->counters.shared_bytes);
	return true;
}

REPLACE(bool, query_run, struct query *query, bool quick)
{
	const struct wire_attributes *attributes = &query->reply->attributes;

	if ((quick && chance_one_in(weather.cache_miss_rate)) || !original_query_run(query, quick))
		return false;
	/* The real files settle by the real clock, which a seed does not repeat. */
	if (query->descriptor && query->request->operation == WIRE_OPEN) {
		bool settled = weather.shares && attributes->size >= 100 * KIB;

		query->descriptor->settled_size = attributes->size;
		query->descriptor->settled_version = settled ? wire_version(attributes) : 0;
	}
	return true;
}

REPLACE(bool, block_recurs, const struct block_key *key)
{
	return chance_one_in(2);
}

uint64_t host_shared_bytes(void)
{
	return shared_bytes;
}

REPLACE(size_t, memlock_limit, void)
{
	return SIZE_MAX;
}

REPLACE(unsigned, link_rdma_devices, const struct listener *const *listeners, unsigned count)
{
	return 0;
}

/* A process learns once which file systems are quick, so its first seed would run differently. */
static void meet_file_system(void)
{
	int fd = open(".", O_PATH | O_CLOEXEC);
	struct volume volume;
	struct statx status;

	if (identity_statx(fd, "", 0, &status) || identity_of_volume(fd, &status, false, &volume))
		err(EXIT_FAILURE, "the working directory");
	close(fd);
}

void host_start(const char *const *arguments)
{
	static char *words[ARGUMENTS_MAX] = { "penstockd" };
	struct catalog *catalog;
	struct failure failure;
	int count = 1;

	meet_file_system();
	for (; *arguments && count < ARGUMENTS_MAX; arguments++)
		words[count++] = (char *)*arguments;
	if (settings_from_arguments(&settings, count, words, &failure) ||
	    catalog_create(&catalog, &settings, NULL, &failure) ||
	    server_start(&server, &settings, catalog, &failure))
		errx(EXIT_FAILURE, "%s", failure.text);
}

void host_stop(void)
{
	while (!server_destroy(&server)) /* the simulated pool may be slower than it waits for */
		;
	settings_destroy(&settings);
	assert(!descriptors_count() && "a descriptor was not released");
}
