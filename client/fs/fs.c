/* Sets a file system up, keeps it tidy, and takes it down. */
#include "client/fs/fs.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cache/host.h"
#include "client/fs/call.h"
#include "client/fs/operations.h"
#include "client/fs/renew.h"
#include "client/fs/store.h"
#include "client/remote/resolve.h"

#define NEEDED_CAPABILITIES \
	(WIRE_CAN_VOUCH | WIRE_CAN_HOLD | WIRE_CAN_XATTRS | WIRE_CAN_KEEP | WIRE_CAN_RESUME)
#define ROOT_PATIENCE SECOND
#define TICK_PERIOD (250 * MILLISECOND)
#define IDLE_TICK_PERIOD (500 * MILLISECOND)

static void close_handle(struct fs *fs, struct handle *handle)
{
	bool directory = S_ISDIR(node_find(&fs->tables, handle->node)->type);

	(directory ? fs_close_directory : fs_close_file)(fs, handle);
}

void fs_release(struct fs_worker *worker, struct handle *handle)
{
	close_handle(worker->fs, handle);
	borrower_attend(&worker->fetcher.borrower);
}

static void tidy(struct fs_worker *worker, uint64_t now)
{
	struct call *lookup;

	while ((lookup = habits_expire(&worker->fs->habits, now)))
		call_destroy(lookup, worker);
	/* With time, a hung export stops counting against the depth, and claims are abandoned. */
	borrower_sweep(&worker->fetcher.borrower, worker->fs->watchdog.abandoned_count);
}

static void tick(struct task *task)
{
	struct fs_worker *worker = container_of(task, struct fs_worker, tick.task);
	uint64_t period = worker->fs->watchdog.resting ? IDLE_TICK_PERIOD : TICK_PERIOD;

	tidy(worker, worker->loop.now);
	renew_start(worker->fs);
	budget_tick(worker->fs, worker->loop.now);
	loop_set_timer(&worker->loop, &worker->tick, clock_next_beat(worker->loop.now, period));
}

static int find_root(struct fs *fs, struct queue *queue, void *scratch, int region,
		     struct failure *failure)
{
	struct client *client = fs->client;
	struct resolution root;
	struct request walk = { WIRE_LOOKUP, WIRE_WALK, .path = root.path };
	int error = resolve_path(queue, client->path, 0, true, scratch, region, &root)
			    ?: queue_call(queue, &walk);

	if (error)
		return explain_path_error(failure, client, client->path, error);
	if (!S_ISDIR(walk.reply.attributes.mode))
		return fail(failure, -ENOTDIR,
			    "%.400s is not a directory; mount %s:/ and read it from there",
			    client->source, client->routes[0].name);
	fs->estate->root_attributes = walk.reply.attributes;
	fs->estate->above_root = walk.reply.path_permissions;
	fs->estate->attributes_above_root = walk.reply.path_attributes;
	memcpy(fs->estate->root_path, root.path, sizeof(root.path));
	error = tables_init(&fs->tables, root.path, &fs->estate->root_attributes);
	return error ? fail(failure, error, "cannot make the tables: %s", strerror(-error)) : 0;
}

/* The root may be out of reach for a while, but not out of sight for this key. */
static int check_root(struct fs *fs, struct queue *queue, struct failure *failure)
{
	struct request look = { WIRE_LOOKUP, .path = fs->estate->root_path };
	int error = queue_call_within(queue, &look, ROOT_PATIENCE);

	if (error == -ENOENT || error == -EACCES)
		return explain_path_error(failure, fs->client, fs->client->path, error);
	return 0;
}

static int cannot_start(struct failure *failure, int error)
{
	return error ? fail(failure, error, "cannot start: %s", strerror(-error)) : 0;
}

/* A first connection, before any buffers or workers: how many, and where, depends on it. */
int fs_probe(struct fs *fs, uint64_t deadline, struct failure *failure)
{
	static char scratch[PATH_MAX];
	struct queue *queue = NULL;
	struct loop loop;
	int error = cannot_start(failure, loop_init(&loop, 0)), region;

	if (error)
		return error;
	fs->client->needs = NEEDED_CAPABILITIES;
	region = client_register(fs->client, scratch, sizeof(scratch), failure);
	error = MIN(region, 0) ?: queue_create(&queue, fs->client, &loop, 1, failure);
	error = error ?: queue_connect_by(queue, deadline, failure);
	if (!error)
		host_survey(&fs->host, queue);
	if (!error)
		error = fs->estate->started_at ? check_root(fs, queue, failure)
					       : find_root(fs, queue, scratch, region, failure);
	queue_destroy(queue);
	if (region >= 0)
		client_unregister(fs->client, region);
	loop_destroy(&loop);
	return error;
}

static int choose_size(struct fs *fs, struct failure *failure)
{
	struct sizing *sizing = &fs->sizing;
	int error;

	*sizing = sizing_choose(fs->options, &fs->host);
	fs->client->window = sizing->window;
	error = client_fit_memlock(fs->client, sizing->threads, &sizing->memory, failure);
	if (!error && sizing->speed)
		log_line("for %u Gb/s: depth=%u,memory=%zuM,threads=%u%s%s", sizing->speed / 1000,
			 sizing->depth, sizing->memory / MIB, sizing->threads,
			 sizing->held_by ? ", held back by " : "", sizing->held_by ?: "");
	return error;
}

static int create_workers(struct fs *fs)
{
	unsigned count = fs->sizing.threads;
	int error = watchdog_init(&fs->watchdog, fs->channel, count, fs->options->timeout);

	fs->workers = calloc(count, sizeof(*fs->workers));
	for (error = fs->workers ? error : -ENOMEM; !error && fs->worker_count < count;) {
		struct fs_worker *worker = &fs->workers[fs->worker_count];

		worker->fs = fs;
		worker->fetcher.cache = &fs->cache;
		worker->fetcher.next = &fs->workers[(fs->worker_count + 1) % count].fetcher;
		worker->fetcher.room = fs->sizing.room;
		worker->fetcher.spread = fs->sizing.spread;
		borrower_init(&worker->fetcher.borrower, &fs->cache.claims, &worker->loop);
		worker->waiting = &fs->watchdog.lists[fs->worker_count];
		task_init(&worker->tick.task, tick);
		error = loop_init(&worker->loop, options_spin(fs->options));
		fs->worker_count += !error;
	}
	return error;
}

int fs_prepare(struct fs *fs, struct failure *failure)
{
	int error;

	fs->options = &fs->client->options;
	fs->client->needs = NEEDED_CAPABILITIES;
	fs->owner = getuid();
	fs->group = getgid();
	list_init(&fs->inherited);
	list_init(&fs->awaiting_resizes);
	list_init(&fs->overdue);
	stores_init(fs);
	for (unsigned i = 0; i < OPEN_LOCKS; i++)
		lock_init(&fs->open_locks[i], LOCK_OPEN);
	/* Looking at another process takes the right to trace it, and a refusal may raise alarms.
	 */
	habits_init(&fs->habits, fs->kernel_judges);
	error = cannot_start(failure, renew_init(fs));
	error = error ?: choose_size(fs, failure);
	error = error ?: cache_init(&fs->cache, fs->client, &fs->sizing, failure);
	fills_measure_room(&fs->cache.fills);
	error = error ?: cannot_start(failure, create_workers(fs));
	for (unsigned i = 0; i < fs->worker_count && !error; i++) {
		struct fs_worker *worker = &fs->workers[i];

		/* The slots keep the depth, across all workers. */
		error = queue_create(&worker->fetcher.queue, fs->client, &worker->loop,
				     fs->sizing.window * fs->client->route_count, failure);
	}
	if (!error)
		loop_defer(&fs->workers->loop, &fs->workers->tick.task);
	return error;
}

int fs_init(struct fs *fs, struct failure *failure)
{
	struct fs_estate *estate = fs->estate;
	int error;

	estate->started_at = 0; /* an earlier attempt may have got further */
	error = cannot_start(failure,
			     getentropy(estate->token, sizeof(estate->token)) ? -errno : 0);
	error = error ?: fs_probe(fs, NEVER, failure);
	error = error ?: fs_prepare(fs, failure);
	for (unsigned i = 0; i < fs->worker_count && !error; i++)
		error = queue_connect(fs->workers[i].fetcher.queue, failure);
	estate->started_at = clock_now();
	return error;
}

void fs_destroy(struct fs *fs)
{
	struct handle *handle;

	watchdog_fail_all(&fs->watchdog);
	for (struct fs_worker *worker = fs->workers; worker < fs->workers + fs->worker_count;
	     worker++) {
		task_cancel(&worker->tick.task);
		tidy(worker, NEVER); /* ends the claims, which are all abandoned by now */
		fetcher_take_arrivals(&worker->fetcher);
		queue_destroy(worker->fetcher.queue);
		while (worker->sleepers)
			loop_turn(&worker->loop, NEVER);
		loop_destroy(&worker->loop);
		mount_meter_destroy(&worker->fetcher.meter);
	}
	/* The kernel releases none at an unmount. */
	while (fs->tables.root && (handle = table_next(&fs->tables.handles, 0)))
		close_handle(fs, handle);
	stores_destroy(fs);
	if (fs->cache.slots.arena.base && fs->cache.slots.region >= 0)
		client_unregister(fs->client, fs->cache.slots.region);
	slots_destroy(&fs->cache.slots);
	tables_destroy(&fs->tables);
	renew_destroy(fs);
	watchdog_destroy(&fs->watchdog);
	free(fs->workers);
}
