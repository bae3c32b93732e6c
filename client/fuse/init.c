/* Mounts through libfuse, which knows fusermount3, and agrees with the kernel on what it will do.
 */
#include "client/fuse/init.h"

#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "client/fuse/mount_point.h"

#define PROTOCOL_MINOR 31
/* From protocol 7.36 on, which older headers lack. The flags above 31 are in a word of their own.
 */
#define INIT_EXTENDED (1ULL << 30)
#define DIRECT_IO_ALLOW_MMAP (1ULL << 36)
#define ALLOW_IDMAP (1ULL << 40)
#define INIT_IN_FLAGS2 4
#define INIT_OUT_FLAGS2 8

/* We do the reading ahead, so the kernel's own need only be large enough to be efficient. */
#define KERNEL_READAHEAD_KIB 256
/*
 * All exports share these, so take the most that the kernel gives: readers of a hung one then leave
 * room for the others. Without CAP_SYS_ADMIN it cuts this down to fuse.max_user_bgreq.
 */
#define BACKGROUND_REQUESTS UINT16_MAX

static struct failure libfuse_complaint;

static void keep_complaint(enum fuse_log_level level, const char *format, va_list arguments)
{
	vsnprintf(libfuse_complaint.text, sizeof(libfuse_complaint.text), format, arguments);
	*strchrnul(libfuse_complaint.text, '\n') = '\0';
}

static struct fuse_session *create_session(const struct fs *fs)
{
	static const struct fuse_lowlevel_ops none;
	struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
	struct fuse_session *session = NULL;
	char *list = NULL, *source;

	if (asprintf(&source, "fsname=%s", fs->client->source) < 0)
		return NULL;
	if (!fuse_opt_add_opt(&list, "-osubtype=penstock,ro,nosuid,nodev") &&
	    !fuse_opt_add_opt_escaped(&list, source) &&
	    (!fs->kernel_judges || !fuse_opt_add_opt(&list, "allow_other,default_permissions")) &&
	    (!fs->options->noexec || !fuse_opt_add_opt(&list, "noexec")) &&
	    !fuse_opt_add_arg(&arguments, "penstock") && !fuse_opt_add_arg(&arguments, list))
		session = fuse_session_new(&arguments, &none, sizeof(none), NULL);
	fuse_opt_free_args(&arguments);
	free(source);
	free(list);
	return session;
}

/* Not FUSE_AUTO_INVAL_DATA: opens check the version, and checks at each read would add round trips.
 */
static uint64_t wanted_flags(const struct fs *fs)
{
	return FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_DO_READDIRPLUS | FUSE_PARALLEL_DIROPS |
	       FUSE_MAX_PAGES | INIT_EXTENDED | DIRECT_IO_ALLOW_MMAP |
	       (fs->options->immutable ? FUSE_CACHE_SYMLINKS : 0) |
	       (fs->kernel_judges ? FUSE_POSIX_ACL | ALLOW_IDMAP : 0);
}

static int answer_init(int fd, struct fs *fs)
{
	struct fuse_in_header *request = calloc(1, REQUEST_BUFFER_SIZE);
	const struct fuse_init_in *offer;
	union {
		struct fuse_init_out out;
		uint32_t words[sizeof(struct fuse_init_out) / sizeof(uint32_t)];
	} reply;
	struct fuse_out_header head = { sizeof(head) + sizeof(reply) };
	const struct iovec parts[] = { { &head, sizeof(head) }, { &reply, sizeof(reply) } };
	uint64_t flags;

	if (!request || read(fd, request, REQUEST_BUFFER_SIZE) <= 0 ||
	    request->opcode != FUSE_INIT ||
	    (offer = (void *)(request + 1))->minor < PROTOCOL_MINOR) {
		free(request);
		return -EPROTO;
	}
	flags = wanted_flags(fs) &
		(offer->flags | (uint64_t)((const uint32_t *)offer)[INIT_IN_FLAGS2] << 32);
	fs->estate->maps_direct_io = flags & DIRECT_IO_ALLOW_MMAP;
	reply.out = (struct fuse_init_out){
		.major = FUSE_KERNEL_VERSION,
		.minor = PROTOCOL_MINOR,
		.max_readahead = offer->max_readahead,
		.flags = flags,
		.max_background = BACKGROUND_REQUESTS,
		.congestion_threshold = BACKGROUND_REQUESTS,
		.max_write = SLOT_SIZE,
		.time_gran = 1,
		.max_pages = SLOT_SIZE / getpagesize(),
	};
	reply.words[INIT_OUT_FLAGS2] = flags >> 32;
	head.unique = request->unique;
	free(request);
	return writev(fd, parts, ARRAY_SIZE(parts)) < 0 ? -errno : 0;
}

void kernel_set_readahead(const struct fs *fs, dev_t device)
{
	char path[80];
	int fd;

	snprintf(path, sizeof(path), "/sys/class/bdi/%u:%u/read_ahead_kb", major(device),
		 minor(device));
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return;
	dprintf(fd, "%u", (unsigned)MIN(KERNEL_READAHEAD_KIB, fs->cache.bounds.largest / KIB));
	close(fd);
}

static int hold_and_close(struct holdings *holdings, int fd)
{
	int error = fd < 0 ? -errno : holdings_add(holdings, fd);

	close(fd);
	return error;
}

/* A user or a container may have been handed a connection, and be unable to open the device. */
static void clone_device(struct holdings *holdings, unsigned count)
{
	uint32_t original = holdings->fds[HOLDING_DEVICE];

	for (unsigned i = 1; i < count; i++) {
		int fd = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);

		if (fd >= 0 && ioctl(fd, FUSE_DEV_IOC_CLONE, &original))
			close(fd);
		else
			hold_and_close(holdings, fd);
	}
}

static int hold(struct holdings *holdings, const struct fs *fs, int device)
{
	int abort_file = mount_point_open_abort(holdings->estate->device);

	return holdings_add(holdings, fs->tables.nodes.fd)
		       ?: holdings_add(holdings, fs->tables.handles.fd)
		       ?: hold_and_close(holdings, abort_file >= 0 ? abort_file : open("/dev/null", O_WRONLY))
		       ?: hold_and_close(holdings, device);
}

int kernel_mount(struct holdings *holdings, struct fs *fs, struct failure *failure)
{
	/* libfuse frees all of it only by unmounting, which may fall to another process. */
	static struct fuse_session *volatile session;
	const char *directory = holdings->estate->directory;
	int error = mount_point_clear(directory, failure);

	if (error)
		return error;
	fuse_set_log_func(keep_complaint);
	failure_set(&libfuse_complaint, "fusermount3 failed");
	session = create_session(fs);
	if (!session || fuse_session_mount(session, directory))
		return fail(failure, -EPERM,
			    "cannot mount on %s: %s; check that you may use /dev/fuse and write to "
			    "that directory",
			    directory, libfuse_complaint.text);
	holdings->estate->device = mount_point_device(directory);
	error = hold(holdings, fs, fuse_session_fd(session));
	if (error) {
		fuse_session_unmount(session);
		return fail(failure, error, "cannot start: %s", strerror(-error));
	}
	if (answer_init(holdings->fds[HOLDING_DEVICE], fs))
		return fail(failure, -EPROTO,
			    "the kernel refused the FUSE session; Linux 5.14 or later is needed");
	fcntl(holdings->fds[HOLDING_DEVICE], F_SETFL, O_NONBLOCK);
	clone_device(holdings, fs->worker_count);
	return 0;
}
