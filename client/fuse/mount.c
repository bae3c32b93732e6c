/* Sets a mount up, in an order that leaves nothing mounted if any step fails, and takes it down. */
#include "client/fuse/mount.h"

#include <errno.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/fs/resize.h"
#include "client/fuse/init.h"
#include "client/fuse/mount_point.h"
#include "client/fuse/worker.h"
#include "client/remote/resolve.h"
#include "proto/base/cpus.h"

#define TICK_PERIOD (250 * MILLISECOND)
#define DEFAULT_THREADS_MAX 8

void handle_add(struct mount *mount, struct handle *handle)
{
	pthread_mutex_lock(&mount->lock);
	list_append(&mount->handles, &handle->entry);
	pthread_mutex_unlock(&mount->lock);
}

void handle_destroy(struct mount *mount, struct handle *handle)
{
	pthread_mutex_lock(&mount->lock);
	list_remove(&handle->entry);
	pthread_mutex_unlock(&mount->lock);
	handle->destroy(mount, handle);
}

static int find_root(struct mount *mount, struct queue *queue, void *scratch, int region,
		     struct failure *failure)
{
	struct client *client = mount->client;
	struct resolution root;
	int error = resolve_path(queue, client->path, 0, true, scratch, region, &root);

	if (error)
		return explain_path_error(failure, client, client->path, error);
	if (!S_ISDIR(root.attributes.mode))
		return fail(failure, -ENOTDIR,
			    "%.400s is not a directory; mount %s:/ and read it from there",
			    client->source, client->routes[0].name);
	mount->root_attributes = root.attributes;
	if (inodes_init(&mount->inodes, root.path, &root.attributes))
		return fail(failure, -ENOMEM, "out of memory");
	return 0;
}

/* A first connection, before any buffers: how many there can be, and where, depends on it. */
static int probe(struct mount *mount, int *node, struct failure *failure)
{
	static char scratch[PATH_MAX];
	int region = client_register(mount->client, scratch, sizeof(scratch), failure), error;
	struct queue *queue = NULL;

	if (region < 0)
		return region;
	error = queue_create(&queue, mount->client, &mount->loop, 1, failure);
	error = error ?: queue_connect(queue, failure);
	error = error ?: find_root(mount, queue, scratch, region, failure);
	if (!error)
		*node = queue_numa_node(queue);
	queue_destroy(queue);
	client_unregister(mount->client, region);
	return error;
}

static bool reclaim_slot(struct slots *slots)
{
	return prefetch_give_way(&container_of(slots, struct mount, slots)->prefetch);
}

static unsigned choose_threads(const struct options *options, bool *last_is_spare)
{
	unsigned cores = cpus_usable();

	*last_is_spare = false;
	if (options->threads != SETTING_UNSET)
		return options->threads;
	if (CPU_COUNT(&options->cpus))
		return MIN(CPU_COUNT(&options->cpus), THREADS_MAX);
	*last_is_spare = cores / 2 == 1;
	return MIN(MAX(cores / 2, 1), DEFAULT_THREADS_MAX) + *last_is_spare;
}

static int prepare(struct mount *mount, struct failure *failure)
{
	const struct options *options = mount->options;
	size_t size = options->memory == SETTING_UNSET
			      ? 2 * SLOT_SIZE * options->depth
			      : round_down(options->memory, HUGE_PAGE_SIZE);
	bool last_is_spare;
	unsigned threads = choose_threads(options, &last_is_spare);
	int node = NUMA_NODE_ANY;
	int error = probe(mount, &node, failure);

	error = error ?: client_fit_memlock(mount->client, threads, &size, failure);
	error = error ?: slots_init(&mount->slots, mount->client, size, node, failure);
	mount->slots.reclaim = reclaim_slot;
	prefetch_init(&mount->prefetch, &mount->slots,
		      options->readahead == SETTING_UNSET ? options->depth * SLOT_SIZE
							  : options->readahead);
	/* Whoever gives either of these wants to see it used. */
	mount->prefetch.self_tuning = options->readahead == SETTING_UNSET && !options->depth_given;
	return error ?: workers_create(mount, threads, last_is_spare, failure);
}

static void tick(struct task *task)
{
	struct mount *mount = container_of(task, struct mount, tick.task);
	bool starved;

	watchdog_check(&mount->watchdog, mount->loop.now);
	/* With time, a hung export stops counting against the depth, and claims are abandoned. */
	slots_lock(&mount->slots);
	starved = !list_empty(&mount->slots.claims);
	slots_unlock(&mount->slots);
	if (starved || intents_overdue(&mount->intents, mount->loop.now))
		loop_post(&mount->workers[0].loop, &mount->workers[0].tidy);
	intents_close_files(&mount->intents);
	inodes_trim(&mount->inodes);
	loop_set_timer(&mount->loop, &mount->tick, mount->loop.now + TICK_PERIOD);
}

struct signals {
	struct watch watch;
	struct loop *loop;
};

static void signalled(struct watch *watch, uint32_t events)
{
	loop_stop(container_of(watch, struct signals, watch)->loop);
}

static int serve(struct mount *mount, const char *directory, void (*ready)(void),
		 struct failure *failure)
{
	struct signals signals = { .watch.ready = signalled, .loop = &mount->loop };
	sigset_t wanted;
	int error;

	sigemptyset(&wanted);
	sigaddset(&wanted, SIGTERM);
	sigaddset(&wanted, SIGINT);
	sigaddset(&wanted, SIGHUP);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	signal(SIGPIPE, SIG_IGN);
	signals.watch.fd = signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
	loop_watch(&mount->loop, &signals.watch, EPOLLIN);

	error = kernel_mount(mount, directory, failure) ?: workers_start(mount, failure);
	if (!error) {
		ready();
		loop_defer(&mount->loop, &mount->tick.task);
		loop_run(&mount->loop);
	}
	resizes_finish(mount);
	workers_stop(mount);
	watchdog_fail_all(&mount->watchdog);
	kernel_unmount(mount);
	loop_watch(&mount->loop, &signals.watch, 0);
	close(signals.watch.fd);
	return error;
}

static void destroy(struct mount *mount)
{
	struct handle *handle;

	workers_destroy(mount);
	while ((handle = list_first(&mount->handles, struct handle, entry)))
		handle_destroy(mount, handle);
	if (mount->slots.arena.base && mount->slots.region >= 0)
		client_unregister(mount->client, mount->slots.region);
	slots_destroy(&mount->slots);
	inodes_destroy(&mount->inodes);
	loop_destroy(&mount->loop);
	free(mount);
}

int mount_run(struct client *client, const char *directory, void (*ready)(void),
	      struct failure *failure)
{
	struct mount *mount = calloc(1, sizeof(*mount));
	int error = mount ? loop_init(&mount->loop, 0) : -ENOMEM;
	char real[PATH_MAX];

	if (error) {
		free(mount);
		return fail(failure, error, "cannot start: %s", strerror(-error));
	}
	mount->client = client;
	mount->options = &client->options;
	mount->owner = getuid();
	mount->group = getgid();
	mount->started_at = clock_now();
	/*
	 * Looking at another process takes the right to trace it, and a refusal may raise alarms.
	 */
	mount->intents.blind_until = geteuid() ? NEVER : 0;
	pthread_mutex_init(&mount->lock, NULL);
	for (unsigned i = 0; i < OPEN_LOCKS; i++) {
		pthread_mutex_init(&mount->open_locks[i], NULL);
		pthread_mutex_init(&mount->growth_locks[i], NULL);
	}
	list_init(&mount->handles);
	watchdog_init(&mount->watchdog, client->options.timeout);
	task_init(&mount->tick.task, tick);

	error = point_check(directory, client->source, real, failure) ?: prepare(mount, failure);
	error = error ?: serve(mount, real, ready, failure);
	destroy(mount);
	return error;
}
