/* Sums what a mount's workers have counted, and finds the processes behind their threads. */
#include "client/fs/report.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <unistd.h>

#include "client/fs/state.h"
#include "proto/base/cpus.h"
#include "proto/base/sysfs.h"
#include "proto/stats/figures.h"

static void add_rails(struct figures *figures, const struct fs *fs)
{
	for (unsigned i = 0; i < fs->client->route_count; i++) {
		const struct route *route = &fs->client->routes[i];
		enum route_state state = route->state;
		char name[FIGURES_NAME_SIZE];
		struct sums sums = {};
		struct row *row;

		snprintf(name, sizeof(name), route->local.any.sa_family ? "%s@%s" : "%s",
			 route->name, address_show_host(&route->local).text);
		for (unsigned each = 0; each < fs->worker_count; each++)
			sums_add_tally(&sums, &fs->workers[each].fetcher.queue->counters.rails[i]);
		row = figures_add_row(figures, GROUP_RAILS, name, false, 0, &sums);
		if (row)
			snprintf(row->transport, sizeof(row->transport), "%s",
				 route_state_name(state));
		figures_add(figures, METRIC_rails_down, state >= ROUTE_DOWN);
		figures_add(figures, METRIC_rails_fallen_back,
			    state == ROUTE_TCP && fs->options->transport == TRANSPORT_AUTO);
	}
}

/* A thread's number may have gone to somebody else, whose name is not for this row. */
static pid_t find_process(pid_t thread, uid_t user, char *name, size_t size)
{
	char status[512], *process, *users;
	unsigned long acting_as = 0;
	pid_t pid;

	if (!sysfs_text(status, sizeof(status), "/proc/%d/status", thread) ||
	    !(process = strstr(status, "\nTgid:")) || !(users = strstr(status, "\nUid:")))
		return 0;
	users += strlen("\nUid:");
	for (unsigned i = 0; i < 4; i++) /* the fourth is the one for files */
		acting_as = strtoul(users, &users, 10);
	pid = (pid_t)strtol(process + strlen("\nTgid:"), NULL, 10);
	return acting_as == user && sysfs_text(name, size, "/proc/%d/comm", pid) ? pid : 0;
}

static void add_thread(struct figures *figures, const struct tally_copy *copy)
{
	pid_t thread = meter_thread(copy->key);
	char name[64];
	pid_t pid = find_process(thread, copy->tag, name, sizeof(name));
	struct row *row;

	if (!pid)
		snprintf(name, sizeof(name),
			 thread                      ? "(ended)"
			 : copy->tag == USER_UNKNOWN ? "(outside)"
						     : "(outside, user %u)",
			 (uid_t)copy->tag);
	row = figures_add_row(figures, GROUP_PROCESSES, name, false, pid ?: thread, &copy->sums);
	if (row)
		row->uid = copy->tag;
}

/* Files are named from the mount point. A path that was cut short has lost that part already. */
static const char *below_root(const struct fs *fs, const char *path)
{
	const char *root = fs->tables.root_path;
	size_t length = strlen(root);

	return length && !strncmp(path, root, length) && path[length] == '/' ? path + length + 1
									     : path;
}

static void add_table(struct figures *figures, const struct fs *fs, enum group_index group,
		      struct tally_table table, uid_t viewer)
{
	bool sees_all = !groups[group].personal || !viewer || viewer == fs->owner;

	for (unsigned i = 0; i < table.size; i++) {
		struct tally_copy copy;

		if (!tally_copy(table.places[i], &copy) ||
		    (!sees_all && (copy.tag != viewer || viewer == USER_UNKNOWN)))
			continue;
		if (group == GROUP_PROCESSES)
			add_thread(figures, &copy);
		else
			figures_add_row(figures, group, below_root(fs, copy.name), false, 0,
					&copy.sums);
	}
}

static void add_worker(struct figures *figures, struct fs_worker *worker, uid_t viewer)
{
	const struct fs *fs = worker->fs;
	struct mount_meter *meter = &worker->fetcher.meter;

#define ADD(counters, name) figures_add(figures, METRIC_##name, counter_get(&(counters).name));
#define ADD_CLIENT(name, ...) ADD(worker->fetcher.queue->counters, name)
#define ADD_MOUNT(name, ...) ADD(*meter, name)
	CLIENT_COUNTERS(ADD_CLIENT)
	MOUNT_COUNTERS(ADD_MOUNT)
	figures_add(figures, METRIC_polls, counter_get(&worker->loop.spins));
	figures_add(figures, METRIC_sleeps, counter_get(&worker->loop.sleeps));
	figures_add(figures, METRIC_threads, 1);
	sums_add_tally(&figures->served, &meter->served);
	add_table(figures, fs, GROUP_EXPORTS, TALLY_TABLE(meter->exports), viewer);
	add_table(figures, fs, GROUP_PROCESSES, TALLY_TABLE(meter->threads), viewer);
	add_table(figures, fs, GROUP_FILES, TALLY_TABLE(meter->files), viewer);
}

static void add_sizing(struct figures *figures, const struct sizing *sizing)
{
	figures_add(figures, METRIC_depth, sizing->depth);
	figures_add(figures, METRIC_in_flight_limit,
		    (uint64_t)sizing->depth * sizing_reads_per_block(sizing));
	figures_add(figures, METRIC_memory, sizing->memory);
	figures_add(figures, METRIC_thread_cores, CPU_COUNT(&sizing->cpus));
	figures_add(figures, METRIC_threads_per_stream, sizing->spread);
	figures_add(figures, METRIC_numa_node_mask, sizing->nodes);
	figures_add(figures, METRIC_rail_bandwidth, (uint64_t)sizing->speed * 1000 * 1000 / 8);
}

static void add_slots(struct figures *figures, struct fs *fs)
{
	struct slots *slots = &fs->cache.slots;

	lock_take(&slots->lock);
	figures_add(figures, METRIC_in_flight, slots->in_flight);
	figures_add(figures, METRIC_in_flight_peak, slots->peak);
	figures_add(figures, METRIC_buffers_in_use,
		    slots->count - slots_count_free(slots, clock_now()));
	figures_add(figures, METRIC_read_ahead_bytes, fs->cache.fetched_bytes);
	figures_add(figures, METRIC_stored_bytes, fs->cache.fills.stored_bytes);
	figures_add(figures, METRIC_read_ahead_wasted_bytes, fs->cache.wasted_bytes);
	lock_drop(&slots->lock);
}

char *report_create(struct fs *fs, const struct caller *caller, const char *token)
{
	uid_t viewer = CRYPTO_memcmp(token, fs->estate->token, sizeof(fs->estate->token))
			       ? caller_user(caller)
			       : 0;
	struct figures figures = { .of_mount = true, .version = PENSTOCK_VERSION };
	char *text;

	text_escape(figures.source, sizeof(figures.source), fs->client->source, false);
	snprintf(figures.transport, sizeof(figures.transport), "%s",
		 route_state_name(client_state(fs->client)));
	figures_add(&figures, METRIC_uptime, clock_now() - fs->estate->started_at);
	figures_add(&figures, METRIC_cpu, cpus_time_used());
	figures_add(&figures, METRIC_pid, getpid());
	lock_take(&fs->tables.lock);
	figures_add(&figures, METRIC_inodes, fs->tables.nodes.count - 1); /* without the root */
	figures_add(&figures, METRIC_inode_memory, counter_get(&fs->tables.nodes.size));
	figures_add(&figures, METRIC_inode_memory_limit, counter_get(&fs->budget.nodes));
	figures_add(&figures, METRIC_kept_listings, fs->tables.kept.size);
	lock_drop(&fs->tables.lock);
	figures_add(&figures, METRIC_reconnects, counter_get(&fs->client->reconnects));
	figures_add(&figures, METRIC_timeouts, counter_get(&fs->watchdog.timeouts));
	figures_add(&figures, METRIC_fuse_descriptors, fs->channel->descriptors);
	add_sizing(&figures, &fs->sizing);
	add_slots(&figures, fs);
	add_rails(&figures, fs);
	for (unsigned i = 0; i < fs->worker_count; i++)
		add_worker(&figures, &fs->workers[i], viewer);

	text = figures_encode(&figures, REPORT_SIZE_MAX);
	figures_destroy(&figures);
	return text;
}
