/*
 * After a death, a successor needs nothing but the holdings: no server, no DNS and no key file.
 * For a remount it first does all that can fail, while the old process serves on.
 */
#include "client/fuse/successor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client/fs/fs.h"
#include "client/fs/takeover.h"
#include "client/fuse/keeper.h"
#include "client/fuse/mount.h"
#include "client/fuse/seats.h"
#include "proto/base/arena.h"
#include "proto/base/cgroup.h"
#include "proto/base/sysfs.h"

/* For a server that the mount has reached in the same way. If it is away, that is no worse. */
#define PROBE_PATIENCE (2 * SECOND)
#define ROOM_BESIDE_BUFFERS (4 * MIB)

static int resume(struct mount *mount, const struct terms *terms, struct options *options,
		  struct failure *failure)
{
	mount->fs.host = terms->host;
	return client_resume(&mount->fs.client, mount->role->holdings.source, options, &terms->seed,
			     failure);
}

static int probe(struct mount *mount, const struct terms *terms, struct options *options,
		 bool same_way, struct failure *failure)
{
	struct options copy;
	int error = options_copy(&copy, options) ? fail(failure, -ENOMEM, "out of memory") : 0;

	error = error
			?: client_create(&mount->fs.client, mount->role->holdings.source, &copy,
					 failure);
	options_destroy(&copy);
	if (error)
		return error;
	error = fs_probe(&mount->fs, same_way ? clock_now() + PROBE_PATIENCE : NEVER, failure);
	if (!same_way || !client_error_may_pass(error))
		return error;
	/* The file's key is untried, so the old one stays until it is refused. */
	client_destroy(mount->fs.client);
	mount->fs.client = NULL;
	return resume(mount, terms, options, failure);
}

/* The old process still has its buffers, and past a cgroup's limit the kernel kills somebody. */
static int check_room(const struct mount *mount, struct failure *failure)
{
	size_t buffers = sizing_choose(&mount->fs.client->options, &mount->fs.host).memory;
	size_t reserved = sysfs_field("HugePages_Free:", "/proc/meminfo") * HUGE_PAGE_SIZE;
	double room = cgroup_room_for_pages();

	if (buffers <= reserved || (double)(buffers + ROOM_BESIDE_BUFFERS) <= room)
		return 0;
	return fail(
		failure, -ENOMEM,
		"its cgroup has %.0f MiB left, too little for %zu MiB of new buffers beside the "
		"old; remount with a smaller memory= first",
		room / MIB, buffers / MIB);
}

/* Changes @terms, which are a copy of those in force. */
static int change_terms(struct mount *mount, struct terms *terms, const struct options *old,
			struct failure *failure)
{
	struct options options;
	int error;

	options_init(&options);
	error = options_parse(&options, mount->role->options, failure)
			?: options_inherit(&options, terms->options, failure)
			?: options_check_change(old, &options, failure)
			?: options_describe(&options, terms->options, sizeof(terms->options), failure)
			?: probe(mount, terms, &options, options_same_way(old, &options), failure)
			?: check_room(mount, failure);
	options_destroy(&options);
	return error;
}

static int prepare(struct mount *mount, struct terms *terms, struct failure *failure)
{
	struct options options;
	int error;

	options_init(&options);
	error = options_parse(&options, terms->options, failure);
	if (!error)
		error = mount->role->options ? change_terms(mount, terms, &options, failure)
					     : resume(mount, terms, &options, failure);
	options_destroy(&options);
	return error ?: fs_prepare(&mount->fs, failure);
}

static bool is_being_opened(const struct handle *handle, void *context)
{
	return journal_has_inherited(context, handle->opened_by);
}

static int take_over(struct mount *mount, struct failure *failure)
{
	const struct holdings *holdings = &mount->role->holdings;
	struct table_files files = { fcntl(holdings->fds[HOLDING_NODES], F_DUPFD_CLOEXEC, 0),
				     fcntl(holdings->fds[HOLDING_HANDLES], F_DUPFD_CLOEXEC, 0) };
	struct journal *journal = &mount->device.journal;
	int error;

	device_attach(&mount->device, holdings);
	error = journal_inherit(journal, &mount->device.channel)
			?: takeover_begin(&mount->fs, &files, is_being_opened, journal);
	return error ? fail(failure, error, "cannot take the tables over: %s", strerror(-error))
		     : 0;
}

static void ready(struct role *role)
{
	log_release(true);
	role_report(role, 0, NULL);
}

/* Had this process failed before, the keeper would have started another with the old terms. */
static void remounted(struct role *role)
{
	struct estate *estate = role->holdings.estate;

	estate->remounts++;
	log_line("Penstock %s takes %s over", PENSTOCK_VERSION, estate->directory);
	ready(role);
}

static int serve(struct role *role, struct failure *failure)
{
	static struct mount mount;
	static struct terms terms;
	struct estate *estate = role->holdings.estate;
	unsigned remounts = estate->remounts;
	bool remounting = role->options;
	int error;

	terms = *terms_at(estate, remounts);
	log_hold();
	error = mount_init(&mount, role, failure) ?: prepare(&mount, &terms, failure);
	if (error)
		return error;
	if (!seats_take_helm(&role->holdings, remounting) || remounts != estate->remounts)
		return fail(failure, -EBUSY, "another process has taken the mount over");
	error = take_over(&mount, failure);
	if (error)
		return error;
	mount.terms = terms_at(estate, remounts);
	if (remounting)
		mount_note_terms(&mount, terms_at(estate, remounts + 1), terms.options);
	error = mount_serve(&mount, remounting ? remounted : ready, failure);
	if (!error)
		mount_destroy(&mount);
	return error;
}

static int keep(struct role *role, struct failure *failure)
{
	if (!seats_become_keeper(&role->holdings))
		return fail(failure, -EBUSY, "another process keeps the mount");
	return keeper_run(role, ready, failure);
}

void successor_run_if_asked(int count, char **arguments)
{
	static struct role role;
	struct failure failure;
	int error;

	if (!role_parse(&role, count, arguments))
		return;
	prctl(PR_SET_NAME, "penstock");
	role_prepare();
	role_block_signals();
	error = holdings_adopt(&role.holdings, &failure);
	if (!error && role.holdings.estate->logs_to_syslog)
		log_to_syslog("penstock");
	error = error ?: log_never_wait(&failure);
	error = error ?: (strcmp(role.name, ROLE_KEEP) ? serve : keep)(&role, &failure);
	if (!error)
		exit(EXIT_SUCCESS);
	if (role.report < 0)
		log_line("%s", failure.text);
	role_report(&role, error, &failure);
	log_flush();
	_exit(EXIT_FAILURE); /* the requests and the tables stay as they are, for the next */
}
