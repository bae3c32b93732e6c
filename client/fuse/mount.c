/* Starts the workers, takes signals, and ends the mount or leaves it to a successor. */
#include "client/fuse/mount.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/fs/fs.h"
#include "client/fs/resize.h"
#include "client/fs/takeover.h"
#include "client/fuse/guard.h"
#include "client/fuse/init.h"
#include "client/fuse/seats.h"

#define WATCHDOG_PERIOD (250 * MILLISECOND)
#define PREDECESSOR_PERIOD (10 * MILLISECOND)
#define POOL_THREADS 8

static void set_watchdog(struct task *task)
{
	struct mount *mount = container_of(task, struct mount, roused);

	loop_set_timer(&mount->loop, &mount->watchdog, mount->loop.now + WATCHDOG_PERIOD);
}

static void rouse_watchdog(struct watchdog *watchdog)
{
	struct mount *mount = container_of(watchdog, struct mount, fs.watchdog);

	loop_post(&mount->loop, &mount->roused);
}

static void run_watchdog(struct task *task)
{
	struct mount *mount = container_of(task, struct mount, watchdog.task);

	watchdog_check(&mount->fs.watchdog, mount->loop.now);
	if (!watchdog_rest(&mount->fs.watchdog))
		set_watchdog(&mount->roused);
}

static void end_takeover(struct task *task)
{
	struct mount *mount = container_of(task, struct mount, takeover.task);

	if (!list_empty(&mount->fs.inherited) && seats_predecessor_lingers(&mount->role->holdings))
		loop_set_timer(&mount->loop, &mount->takeover,
			       mount->loop.now + PREDECESSOR_PERIOD);
	else
		takeover_end(&mount->fs, &mount->loop);
}

/* The successor takes over as after a death, so nothing is put in order for it. */
static _Noreturn void yield(struct mount *mount)
{
	log_flush();
	threads_stop(&mount->threads);
	_exit(EXIT_SUCCESS);
}

static void signalled(struct watch *watch, uint32_t events)
{
	struct mount *mount = container_of(watch, struct mount, signals);
	struct signalfd_siginfo arrived;

	while (read(watch->fd, &arrived, sizeof(arrived)) > 0) {
		if (arrived.ssi_signo == SIGUSR1)
			yield(mount);
		else if (arrived.ssi_signo == SIGHUP)
			client_reload_key(mount->fs.client);
		else if (arrived.ssi_signo != SIGCHLD)
			loop_stop(&mount->loop);
	}
}

static void stop_working(struct mount *mount)
{
	/* If the loop has never turned, loop_destroy() would run these without a file system. */
	task_cancel(&mount->watchdog.task);
	task_cancel(&mount->takeover.task);
	takeover_end(&mount->fs, &mount->loop);
	resizes_finish(&mount->fs);
	threads_stop(&mount->threads);
	pool_destroy();
	watchdog_fail_all(&mount->fs.watchdog);
	device_close(&mount->device);
}

/* The mount is gone when this process is, whichever of the two takes it away. */
static void end(struct mount *mount)
{
	struct holdings *holdings = &mount->role->holdings;

	holdings->estate->ending = true;
	stop_working(mount);
	if (seats_have_keeper(holdings))
		holdings_let_go(holdings, false);
	else
		holdings_unmount(holdings);
	seat_leave(&holdings->estate->helm);
	seats_await_no_keeper(holdings);
}

static int start(struct mount *mount, struct failure *failure)
{
	struct holdings *holdings = &mount->role->holdings;
	struct estate *estate = holdings->estate;
	sigset_t taken = role_block_signals();
	int error;

	mount->signals.fd = signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK);
	error = mount->signals.fd < 0 ? -errno : loop_watch(&mount->loop, &mount->signals, EPOLLIN);
	error = error ?: pool_init(POOL_THREADS) ?: guard_start(holdings);
	if (error)
		return fail(failure, error, "cannot start: %s", strerror(-error));
	mount->fs.watchdog.rouse = rouse_watchdog;
	key_file_mirror(mount->fs.client->key_file, &mount->terms->seed.key);
	mount->fs.device = estate->device;
	kernel_set_readahead(&mount->fs, estate->device);
	return threads_start(&mount->threads, &mount->fs, &mount->device, estate->oars, failure);
}

int mount_serve(struct mount *mount, void (*ready)(struct role *role), struct failure *failure)
{
	int error = start(mount, failure);

	if (error)
		return error;
	ready(mount->role);
	loop_defer(&mount->loop, &mount->watchdog.task);
	loop_defer(&mount->loop, &mount->takeover.task);
	if (!mount->role->holdings.estate->ending)
		loop_run(&mount->loop);
	end(mount);
	return 0;
}

void mount_note_terms(struct mount *mount, struct terms *terms, const char *options)
{
	snprintf(terms->options, sizeof(terms->options), "%s", options);
	mount->terms = terms;
	terms->host = mount->fs.host;
	client_sow(mount->fs.client, &terms->seed);
}

int mount_init(struct mount *mount, struct role *role, struct failure *failure)
{
	int error;

	*mount = (struct mount){ role, .signals = { -1, .ready = signalled } };
	device_init(&mount->device, &role->holdings.estate->journal);
	task_init(&mount->watchdog.task, run_watchdog);
	task_init(&mount->takeover.task, end_takeover);
	task_init(&mount->roused, set_watchdog);
	mount->threads.main_loop = &mount->loop;
	mount->fs.estate = &role->holdings.estate->fs;
	mount->fs.channel = &mount->device.channel;
	mount->fs.kernel_judges = !geteuid();
	error = loop_init(&mount->loop, 0);
	return error ? fail(failure, error, "cannot start: %s", strerror(-error)) : 0;
}

void mount_destroy(struct mount *mount)
{
	fs_destroy(&mount->fs);
	if (mount->signals.fd >= 0) {
		loop_watch(&mount->loop, &mount->signals, 0);
		close(mount->signals.fd);
	}
	loop_destroy(&mount->loop);
	client_destroy(mount->fs.client);
}
