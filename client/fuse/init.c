/* Mounts through libfuse, and gets from the kernel what libfuse does not ask for. */
#include "client/fuse/init.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/fs/operations.h"
#include "client/fuse/mount_point.h"

/* From protocol 7.36 and 7.39, which older headers lack. The second is a bit of flags2. */
#define INIT_EXTENDED (1U << 30)
#define DIRECT_IO_ALLOW_MMAP (1U << (36 - 32))
#define INIT_IN_FLAGS2 4
#define INIT_OUT_FLAGS2 8

/* We do the reading ahead, so the kernel's own need only be large enough to be efficient. */
#define KERNEL_READAHEAD_KIB 256
/* So many that readers of a hung export leave room for the others. */
#define BACKGROUND_REQUESTS 4096

static void init(void *context, struct fuse_conn_info *connection)
{
	const struct mount *mount = context;

	/* Opens check the version; checks on every read would only add round trips. */
	connection->want &= ~(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ);
	if (mount->options->immutable)
		connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
	/* This bounds reads too, which would be larger where pages are. */
	connection->max_write = MIN(connection->max_write, SLOT_SIZE);
	connection->max_background = connection->congestion_threshold = BACKGROUND_REQUESTS;
}

static const struct fuse_lowlevel_ops operations = {
	.init = init,
	.lookup = operation_lookup,
	.forget = operation_forget,
	.getattr = operation_getattr,
	.readlink = operation_readlink,
	.statfs = operation_statfs,
	.open = operation_open,
	.read = operation_read,
	.lseek = operation_lseek,
	.release = operation_release,
	.opendir = operation_opendir,
	.readdirplus = operation_readdirplus,
	.releasedir = operation_release,
	.ioctl = operation_ioctl,
};

static struct failure libfuse_complaint;

static void keep_complaint(enum fuse_log_level level, const char *format, va_list arguments)
{
	vsnprintf(libfuse_complaint.text, sizeof(libfuse_complaint.text), format, arguments);
	*strchrnul(libfuse_complaint.text, '\n') = '\0';
}

static void log_complaint(enum fuse_log_level level, const char *format, va_list arguments)
{
	char text[256];

	vsnprintf(text, sizeof(text), format, arguments);
	*strchrnul(text, '\n') = '\0';
	log_unless_repeated("%s", text);
}

static struct fuse_session *create_session(struct mount *mount)
{
	struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
	struct fuse_session *session = NULL;
	char *list = NULL, *source;

	if (asprintf(&source, "fsname=%s", mount->client->source) < 0)
		return NULL;
	if (!fuse_opt_add_opt(&list, "-osubtype=penstock,ro,nosuid,nodev") &&
	    !fuse_opt_add_opt_escaped(&list, source) &&
	    (geteuid() || !fuse_opt_add_opt(&list, "allow_other,default_permissions")) &&
	    (!mount->options->noexec || !fuse_opt_add_opt(&list, "noexec")) &&
	    !fuse_opt_add_arg(&arguments, "penstock") && !fuse_opt_add_arg(&arguments, list))
		session = fuse_session_new(&arguments, &operations, sizeof(operations), mount);
	fuse_opt_free_args(&arguments);
	free(source);
	free(list);
	return session;
}

/* Lets libfuse answer @request into a pipe, and returns the size of that answer. */
static ssize_t capture_reply(struct fuse_session *session, struct fuse_buf *request, void *reply,
			     size_t size)
{
	int device = fuse_session_fd(session), saved = dup(device), ends[2];
	ssize_t captured = -1;

	if (saved >= 0 && !pipe2(ends, O_NONBLOCK)) {
		dup2(ends[1], device);
		fuse_session_process_buf(session, request);
		dup3(saved, device, O_CLOEXEC);
		captured = read(ends[0], reply, size);
		close(ends[0]);
		close(ends[1]);
	}
	close(saved);
	return captured;
}

/*
 * Before 3.17, libfuse cannot ask for parallel lookups, or for mmap of files that bypass the page
 * cache. Adding them to its reply works with every version.
 */
static int answer_init(struct mount *mount)
{
	struct {
		struct fuse_out_header header;
		union {
			struct fuse_init_out out;
			uint32_t words[64];
		};
	} reply;
	struct fuse_buf request = {};
	ssize_t size = fuse_session_receive_buf(mount->session, &request);

	if (size > 0) {
		const struct fuse_init_in *offer =
			(void *)((struct fuse_in_header *)request.mem + 1);

		size = capture_reply(mount->session, &request, &reply, sizeof(reply));
		mount->maps_direct_io =
			(offer->flags & INIT_EXTENDED) &&
			(((const uint32_t *)offer)[INIT_IN_FLAGS2] & DIRECT_IO_ALLOW_MMAP);
		if (size >= (ssize_t)(sizeof(reply.header) + sizeof(reply.out))) {
			reply.out.flags |= offer->flags & (FUSE_PARALLEL_DIROPS | INIT_EXTENDED);
			reply.words[INIT_OUT_FLAGS2] |=
				mount->maps_direct_io ? DIRECT_IO_ALLOW_MMAP : 0;
		}
	}
	free(request.mem);
	if (size <= 0 || write(fuse_session_fd(mount->session), &reply, size) != size ||
	    reply.header.error)
		return -EPROTO;
	return 0;
}

/* Only root may, and only after INIT. Others keep the kernel's 128 KiB. */
static void set_kernel_readahead(const struct mount *mount, const char *directory)
{
	struct statx status;
	char path[80];
	int fd;

	/* This must not send a request: nobody answers them yet. */
	if (statx(AT_FDCWD, directory, AT_STATX_DONT_SYNC, 0, &status))
		return;
	snprintf(path, sizeof(path), "/sys/class/bdi/%u:%u/read_ahead_kb", status.stx_dev_major,
		 status.stx_dev_minor);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return;
	dprintf(fd, "%u", (unsigned)MIN(KERNEL_READAHEAD_KIB, mount->prefetch.window_limit / KIB));
	close(fd);
}

int kernel_mount(struct mount *mount, const char *directory, struct failure *failure)
{
	int error = point_clear(directory, failure);

	if (error)
		return error;
	fuse_set_log_func(keep_complaint);
	failure_set(&libfuse_complaint, "fusermount3 failed");
	mount->session = create_session(mount);
	if (!mount->session || fuse_session_mount(mount->session, directory))
		return fail(failure, -EPERM,
			    "cannot mount on %s: %s; check that you may use /dev/fuse and write to "
			    "that directory",
			    directory, libfuse_complaint.text);
	if (answer_init(mount))
		return fail(failure, -EPROTO,
			    "the kernel refused the FUSE session; Linux 5.14 or later is needed");
	fuse_set_log_func(log_complaint);
	fcntl(fuse_session_fd(mount->session), F_SETFL, O_NONBLOCK);
	set_kernel_readahead(mount, directory);
	return 0;
}

void kernel_unmount(struct mount *mount)
{
	if (!mount->session)
		return;
	fuse_session_unmount(mount->session);
	fuse_session_destroy(mount->session);
}
