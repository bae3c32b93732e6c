/* Sets a mount up, in an order that leaves nothing mounted if any step fails, and takes it down. */
#include "client/fuse/mount.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/fs/fs.h"
#include "client/fs/resize.h"
#include "client/fuse/init.h"
#include "client/fuse/mount_point.h"
#include "client/fuse/sentinel.h"
#include "client/fuse/worker.h"

#define WATCHDOG_PERIOD (250 * MILLISECOND)
#define POOL_THREADS 8

struct mount {
	struct fs fs;
	struct fs_estate estate;
	struct device device;
	struct fuse_session *session;
	struct threads threads;

	/* The main thread's. */
	struct loop loop;
	struct timer watchdog;
	struct task roused;
	struct watch signals;
};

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

static void signalled(struct watch *watch, uint32_t events)
{
	struct mount *mount = container_of(watch, struct mount, signals);
	struct signalfd_siginfo arrived;

	while (read(watch->fd, &arrived, sizeof(arrived)) > 0) {
		if (arrived.ssi_signo == SIGHUP)
			client_reload_key(mount->fs.client);
		else
			loop_stop(&mount->loop);
	}
}

static int serve(struct mount *mount, const char *directory, void (*ready)(void),
		 struct failure *failure)
{
	sigset_t wanted;
	pid_t sentinel;
	int error = pool_init(POOL_THREADS);

	if (error)
		return fail(failure, error, "cannot start: %s", strerror(-error));
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGTERM);
	sigaddset(&wanted, SIGINT);
	sigaddset(&wanted, SIGHUP);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	mount->signals = (struct watch){ signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK),
					 .ready = signalled };
	loop_watch(&mount->loop, &mount->signals, EPOLLIN);

	error = kernel_mount(&mount->session, &mount->device, &mount->fs, directory, failure);
	sentinel = error ? 0 : sentinel_start(directory);
	error = error ?: threads_start(&mount->threads, &mount->fs, &mount->device, failure);
	if (!error) {
		ready();
		mount->fs.watchdog.rouse = rouse_watchdog;
		loop_defer(&mount->loop, &mount->watchdog.task);
		loop_run(&mount->loop);
	}
	resizes_finish(&mount->fs);
	threads_stop(&mount->threads);
	pool_destroy();
	sentinel_stop(sentinel);
	watchdog_fail_all(&mount->fs.watchdog);
	kernel_unmount(mount->session, &mount->device);
	loop_watch(&mount->loop, &mount->signals, 0);
	close(mount->signals.fd);
	return error;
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
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN); /* the tables are a file */
	device_init(&mount->device);
	task_init(&mount->watchdog.task, run_watchdog);
	task_init(&mount->roused, set_watchdog);
	mount->threads.main_loop = &mount->loop;
	mount->fs.estate = &mount->estate;
	mount->fs.client = client;
	mount->fs.channel = &mount->device.channel;
	mount->fs.kernel_judges = !geteuid();

	error = mount_point_check(directory, client->source, real, failure);
	error = error ?: fs_init(&mount->fs, failure);
	error = error ?: serve(mount, real, ready, failure);
	fs_destroy(&mount->fs);
	loop_destroy(&mount->loop);
	free(mount);
	return error;
}
