/* Sums what a mount's workers have counted, and finds the processes behind their threads. */
#include "client/fs/report.h"

#include <stdio.h>
#include <unistd.h>

#include "client/fuse/mount.h"
#include "proto/base/cpus.h"
#include "proto/base/sysfs.h"
#include "proto/stats/figures.h"

static void add_rails(struct figures *figures, const struct mount *mount)
{
	for (unsigned i = 0; i < mount->client->route_count; i++) {
		const struct route *route = &mount->client->routes[i];
		enum route_state state = route->state;
		char name[FIGURES_NAME_SIZE];
		struct sums sums = {};
		struct row *row;

		snprintf(name, sizeof(name), route->local.any.sa_family ? "%s@%s" : "%s",
			 route->name, address_show_host(&route->local).text);
		for (unsigned each = 0; each < mount->worker_count; each++)
			sums_add_tally(&sums, &mount->workers[each].queue->counters.rails[i]);
		row = figures_add_row(figures, GROUP_RAILS, name, false, 0, &sums);
		if (row)
			snprintf(row->transport, sizeof(row->transport), "%s",
				 route_state_name(state));
		figures_add(figures, METRIC_rails_down, state >= ROUTE_DOWN);
		figures_add(figures, METRIC_rails_fallen_back,
			    state == ROUTE_TCP && mount->options->transport == TRANSPORT_AUTO);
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
	pid_t thread = usage_thread(copy->key);
	char name[64];
	pid_t pid = find_process(thread, copy->tag, name, sizeof(name));
	struct row *row;

	if (!pid)
		snprintf(name, sizeof(name), thread ? "(ended)" : "(outside, user %u)",
			 (uid_t)copy->tag);
	row = figures_add_row(figures, GROUP_PROCESSES, name, false, pid ?: thread, &copy->sums);
	if (row)
		row->uid = copy->tag;
}

/* Files are named from the mount point. A path that was cut short has lost that part already. */
static const char *below_root(const struct mount *mount, const char *path)
{
	char root[TALLY_NAME_SIZE];
	size_t length = inode_path(mount->inodes.root, NULL, NULL);

	if (!length || length >= sizeof(root))
		return path;
	inode_path(mount->inodes.root, NULL, root);
	return !strncmp(path, root, length) && path[length] == '/' ? path + length + 1 : path;
}

static void add_table(struct figures *figures, const struct mount *mount, enum group_index group,
		      struct tally_table table, uid_t viewer)
{
	bool sees_all = !groups[group].personal || !viewer || viewer == mount->owner;

	for (unsigned i = 0; i < table.size; i++) {
		struct tally_copy copy;

		if (!tally_copy(table.places[i], &copy) || (!sees_all && copy.tag != viewer))
			continue;
		if (group == GROUP_PROCESSES)
			add_thread(figures, &copy);
		else
			figures_add_row(figures, group, below_root(mount, copy.name), false, 0,
					&copy.sums);
	}
}

static void add_worker(struct figures *figures, struct worker *worker, uid_t viewer)
{
	const struct mount *mount = worker->mount;
	struct usage *usage = &worker->usage;

#define ADD(counters, name) figures_add(figures, METRIC_##name, counter_get(&(counters).name));
#define ADD_CLIENT(name, ...) ADD(worker->queue->counters, name)
#define ADD_MOUNT(name, ...) ADD(worker->counters, name)
	CLIENT_COUNTERS(ADD_CLIENT)
	MOUNT_COUNTERS(ADD_MOUNT)
	figures_add(figures, METRIC_polls, counter_get(&worker->loop.spins));
	figures_add(figures, METRIC_sleeps, counter_get(&worker->loop.sleeps));
	figures_add(figures, METRIC_threads, 1);
	sums_add_tally(&figures->served, &usage->served);
	add_table(figures, mount, GROUP_EXPORTS, TALLY_TABLE(usage->exports), viewer);
	add_table(figures, mount, GROUP_PROCESSES, TALLY_TABLE(usage->threads), viewer);
	add_table(figures, mount, GROUP_FILES, TALLY_TABLE(usage->files), viewer);
}

static void add_slots(struct figures *figures, struct mount *mount)
{
	struct slots *slots = &mount->slots;

	slots_lock(slots);
	figures_add(figures, METRIC_depth, slots->depth);
	figures_add(figures, METRIC_memory, slots->arena.size);
	figures_add(figures, METRIC_in_flight, slots->reads.held);
	figures_add(figures, METRIC_in_flight_peak, slots->peak);
	figures_add(figures, METRIC_buffers_in_use, slots->count - slots->free_count);
	figures_add(figures, METRIC_read_ahead_bytes, mount->prefetch.fetched_bytes);
	figures_add(figures, METRIC_read_ahead_wasted_bytes, mount->prefetch.wasted_bytes);
	slots_unlock(slots);
}

char *report_create(struct mount *mount, uid_t viewer)
{
	struct figures figures = { .of_mount = true, .version = PENSTOCK_VERSION };
	char *text;

	text_escape(figures.source, sizeof(figures.source), mount->client->source, false);
	snprintf(figures.transport, sizeof(figures.transport), "%s",
		 route_state_name(client_state(mount->client)));
	figures_add(&figures, METRIC_uptime, clock_now() - mount->started_at);
	figures_add(&figures, METRIC_cpu, cpus_time_used());
	figures_add(&figures, METRIC_pid, getpid());
	figures_add(&figures, METRIC_inodes, mount->inodes.count);
	figures_add(&figures, METRIC_reconnects, counter_get(&mount->client->reconnects));
	figures_add(&figures, METRIC_timeouts, counter_get(&mount->watchdog.timeouts));
	add_slots(&figures, mount);
	add_rails(&figures, mount);
	for (unsigned i = 0; i < mount->worker_count; i++)
		add_worker(&figures, &mount->workers[i], viewer);

	text = figures_encode(&figures, REPORT_SIZE_MAX);
	figures_destroy(&figures);
	return text;
}
