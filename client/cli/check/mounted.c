/*
 * The temporary mount, and the streams that time it. It is detached as soon as it is up, and lives
 * on through one descriptor, so it ends with this process however that does.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/check/check.h"
#include "client/cli/mounting.h"
#include "client/cli/stats/stats.h"
#include "client/fuse/mount_point.h"
#include "proto/base/cpus.h"

#define READERS_MAX (2 * SAMPLES_MAX)

struct reader {
	const struct sample *sample;
	pthread_t thread;
	int fd, error;
	char *buffer;
	uint64_t offset, deadline, bytes;
};

/* Only the mount's own process learns why it could not mount. */
static int mount_in_background(const struct check *check, const char *directory,
			       struct failure *failure)
{
	struct failure *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t parent = getpid();
	int error;

	if (shared == MAP_FAILED)
		return fail(failure, -ENOMEM, "out of memory");
	error = mounting_run(check->root, directory, &check->options, MOUNTING_BACKGROUND, failure);
	if (getpid() != parent) {
		*shared = *failure;
		_exit(error ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	if (error && !failure->text[0])
		*failure = *shared;
	munmap(shared, sizeof(*shared));
	return error;
}

static int mount_and_detach(const struct check *check, const char *directory,
			    struct failure *failure)
{
	int fd;

	if (mount_in_background(check, directory, failure))
		return -1;
	fd = open(directory, O_PATH | O_CLOEXEC);
	if (fd < 0)
		failure_set(failure, "cannot open the mount: %m");
	if (mount_point_detach(directory))
		return fd;
	failure_set(failure, "cannot detach the mount on %.400s; unmount it", directory);
	close(fd);
	return -1;
}

void mounted_start(struct check *check)
{
	struct failure *trouble = &check->troubles[STAGE_MOUNT];
	const char *parent = getenv("TMPDIR");
	char directory[PATH_MAX];
	sigset_t all, before;

	parent = parent && *parent == '/' ? parent : P_tmpdir;
	snprintf(directory, sizeof(directory), "%s/penstock-check-XXXXXX", parent);
	check->mount_fd = -1;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	if (mkdtemp(directory)) {
		check->mount_fd = mount_and_detach(check, directory, trouble);
		rmdir(directory);
	} else {
		failure_set(trouble, "cannot make a directory in %.400s: %m; set TMPDIR", parent);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
}

void mounted_stop(struct check *check)
{
	if (check->mount_fd >= 0 && !close(check->mount_fd))
		wait(NULL);
}

int mounted_open(const struct check *check, const struct sample *sample, int flags)
{
	int fd = openat(check->mount_fd, sample->path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC | flags);

	return fd < 0 ? -errno : fd;
}

static void *keep_reading(void *argument)
{
	struct reader *reader = argument;

	reader->bytes = 0;
	do {
		ssize_t got = pread(reader->fd, reader->buffer, MIB, (off_t)reader->offset);

		if (got <= 0) {
			reader->error = got ? -errno : -ENODATA;
			break;
		}
		reader->bytes += got;
		reader->offset = (reader->offset + MIB) % round_down(reader->sample->size, MIB);
	} while (clock_now() < reader->deadline);
	return NULL;
}

static int explain(const struct reader *reader)
{
	return library_fail(reader->error, "cannot read %.400s through the mount: %s",
			    reader->sample->path, strerror(-reader->error));
}

static int run_readers(struct reader *readers, uint64_t duration, struct step *step)
{
	uint64_t began = clock_now();
	unsigned started = 0;
	int error = 0;

	while (started < step->in_flight && !error) {
		struct reader *reader = &readers[started];

		reader->deadline = began + duration;
		error = thread_start(&reader->thread, "reader", CPU_ANY, keep_reading, reader);
		started += !error;
	}
	if (error)
		error = library_fail(error, "cannot start a thread: %s", strerror(-error));
	step->bytes = 0;
	for (unsigned i = 0; i < started; i++) {
		pthread_join(readers[i].thread, NULL);
		step->bytes += readers[i].bytes;
		if (readers[i].error)
			error = explain(&readers[i]);
	}
	step->elapsed = clock_now() - began;
	return error;
}

static int ask_mount(struct check *check)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", check->mount_fd);
	return target_ask(&(struct target){ path }, &check->mount, &library_failure);
}

static int time_readers(struct check *check, struct reader *readers, struct step *step)
{
	const uint64_t *counts = check->mount.values;
	/* First untimed, so that as much has been read ahead at the start as at the end. */
	int error = run_readers(readers, check->duration / 4, step) ?: ask_mount(check);
	uint64_t cpu = counts[METRIC_cpu], resends = counts[METRIC_resends];

	error = error ?: run_readers(readers, check->duration, step) ?: ask_mount(check);
	step->client_cpu = counts[METRIC_cpu] - cpu;
	step->resends = counts[METRIC_resends] - resends;
	return error;
}

/* Readers of one sample keep apart, or one could live on what was fetched for another. */
static int open_reader(const struct check *check, struct reader *reader, unsigned index,
		       unsigned count)
{
	reader->sample = &check->samples[index % check->facts.sample_count];
	reader->offset = reader->sample->size / MIB * index / count * MIB;
	reader->buffer = aligned_alloc(MIB, MIB);
	reader->fd = mounted_open(check, reader->sample, O_DIRECT);
	reader->error = reader->buffer ? MIN(reader->fd, 0) : -ENOMEM;
	return reader->error ? explain(reader) : 0;
}

void mounted_measure(struct check *check)
{
	struct reader readers[READERS_MAX] = {};
	struct step *step = &check->steps[STAGE_MOUNT];
	unsigned opened = 0;
	int error = 0;

	if (check->mount_fd < 0)
		return;
	/* A reader's copy takes a core, and the mount needs the other half. */
	step->in_flight = round_up(MIN(MAX(cpus_usable() / 2, 2), READERS_MAX / 2),
				   check->facts.sample_count);
	for (; opened < step->in_flight && !error; opened++)
		error = open_reader(check, &readers[opened], opened, step->in_flight);
	check_record(check, STAGE_MOUNT, error ?: time_readers(check, readers, step));
	if (!ask_mount(check))
		check->facts.damaged += check->mount.values[METRIC_checksum_errors];
	while (opened--) {
		close(readers[opened].fd);
		free(readers[opened].buffer);
	}
}
