/* Answers the requests that name a path. */
#include "server/export/query.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "server/export/listing.h"
#include "server/export/path.h"

#define SPACE_BLOCK_SIZE 4096

static int stale_if_gone(int error)
{
	return error == -ENOENT || error == -ENOTDIR || error == -ELOOP || error == -EXDEV ? -ESTALE
											   : error;
}

static int open_described(struct query *query, int directory, char *path, bool quick,
			  struct description *description)
{
	int fd = *path ? path_open_beneath(directory, path, 0, quick)
		       : fcntl(directory, F_DUPFD_CLOEXEC, 0);
	int error;

	query->was_cold |= quick && fd == -EAGAIN;
	if (fd < 0)
		return *path ? fd : -errno;
	error = describe(query->export, fd, quick, description);
	if (error)
		close(fd);
	return error ?: fd;
}

/* Without this check, a name looked up in a renamed directory would come from its successor. */
static int open_in_same_parent(struct query *query, int root, bool quick,
			       struct description *description)
{
	char *slash = strrchr(query->path, '/');
	struct wire_identity identity;
	int parent = root, fd, error;

	if (slash) {
		*slash = '\0';
		parent = path_open_beneath(root, query->path, O_DIRECTORY, quick);
		*slash = '/';
		if (parent < 0)
			return stale_if_gone(parent);
	}
	fd = open_described(query, parent, slash ? slash + 1 : query->path, quick, description);
	error = describe_identity(query->export, parent, fd < 0 ? NULL : description, quick,
				  &identity);
	if (!error && !wire_same_identity(&identity, &query->request->identity))
		error = -ESTALE;
	if (slash)
		close(parent);
	if (error && fd >= 0)
		close(fd);
	return error ?: fd;
}

/* Opens the path as O_PATH and describes it, checking the identity that the request expects. */
static int resolve(struct query *query, bool quick, struct description *description)
{
	const struct wire_request *request = query->request;
	int root = path_open_export(query->export, quick), fd;

	if (root < 0)
		return root;
	if ((request->flags & WIRE_SAME_PARENT) && *query->path)
		fd = open_in_same_parent(query, root, quick, description);
	else
		fd = open_described(query, root, query->path, quick, description);
	close(root);
	/* The list of exports gives this number without looking at the export. */
	if (!*query->path)
		description->attributes.inode = describe_inode(query->export, NULL, 0);

	if (!(request->flags & WIRE_SAME_FILE))
		return fd;
	if (fd >= 0 && !wire_same_identity(&description->attributes.identity, &request->identity)) {
		close(fd);
		return -ESTALE;
	}
	return stale_if_gone(fd);
}

static int open_file(struct query *query, int fd, const struct description *description, bool quick)
{
	uint32_t mode = description->attributes.mode;

	/* Never a device node, FIFO or socket from a tree. */
	if (!S_ISREG(mode))
		return S_ISDIR(mode) ? -EISDIR : S_ISLNK(mode) ? -ELOOP : -EOPNOTSUPP;
	return descriptor_open(query->export, fd, description, quick, &query->descriptor);
}

static int read_link(struct query *query, int fd, const struct description *description)
{
	ssize_t length;

	if (!S_ISLNK(description->attributes.mode) || !query->buffer)
		return -EINVAL;
	length = readlinkat(fd, "", query->buffer, query->request->length);
	if (length < 0)
		return -errno;
	query->reply->length = length;
	return length < query->request->length ? 0 : -ENAMETOOLONG;
}

static int seek(struct query *query)
{
	const struct descriptor *descriptor = query->descriptor;
	bool hole = query->request->flags & WIRE_HOLE;
	off_t offset = (off_t)query->request->offset;

	if (descriptor->device_size) {
		query->reply->position = hole ? descriptor->device_size : (uint64_t)offset;
		return (uint64_t)offset < descriptor->device_size ? 0 : -ENXIO;
	}
	offset = lseek(descriptor->fd, offset, hole ? SEEK_HOLE : SEEK_DATA);
	query->reply->position = MAX(offset, 0);
	return offset < 0 ? -errno : 0;
}

static int add_space(struct wire_space *space, int fd, const struct description *description)
{
	struct statvfs system;
	uint64_t unit;

	if (description->attributes.flags & WIRE_DRIVE) {
		space->block_size = space->block_size ?: SPACE_BLOCK_SIZE;
		space->blocks += howmany(description->attributes.size, space->block_size);
		space->files++;
		return 0;
	}
	if (fstatvfs(fd, &system))
		return -errno;
	unit = system.f_frsize ?: SPACE_BLOCK_SIZE;
	space->block_size = space->block_size ?: unit;
	space->blocks += system.f_blocks * unit / space->block_size;
	space->free_blocks += system.f_bfree * unit / space->block_size;
	space->available_blocks += system.f_bavail * unit / space->block_size;
	space->files += system.f_files;
	space->free_files += system.f_ffree;
	return 0;
}

/* The drives and the file systems of the trees together, each file system once. */
static void add_all_space(const struct query *whole, struct wire_space *space)
{
	dev_t counted[EXPORTS_MAX];
	unsigned count = 0;

	space->block_size = SPACE_BLOCK_SIZE;
	catalog_for_each(export, whole->catalog) {
		struct description description;
		bool wanted;
		int fd;

		if (export->stream || !export_opens_to(export, &whole->access))
			continue;
		fd = path_open_export(export, false);
		if (fd < 0)
			continue;
		wanted = !describe(export, fd, false, &description);
		for (unsigned i = 0; wanted && export->kind == EXPORT_TREE && i < count; i++)
			wanted = counted[i] != description.volume.device;
		if (wanted && !add_space(space, fd, &description) && export->kind == EXPORT_TREE)
			counted[count++] = description.volume.device;
		close(fd);
	}
}

static int run_on_root(struct query *query)
{
	struct wire_reply *reply = query->reply;

	switch (query->request->operation) {
	case WIRE_LOOKUP:
		reply->body = WIRE_BODY_ATTRIBUTES;
		describe_root(&reply->attributes);
		return 0;
	case WIRE_STATFS:
		reply->body = WIRE_BODY_SPACE;
		add_all_space(query, &reply->space);
		return 0;
	case WIRE_LIST:
		return listing_of_exports(query);
	default:
		return query->request->operation == WIRE_OPEN ? -EISDIR : -EINVAL;
	}
}

static int run_on_file(struct query *query, int fd, const struct description *description,
		       bool quick)
{
	struct wire_reply *reply = query->reply;

	if (query->request->operation == WIRE_STATFS) {
		reply->body = WIRE_BODY_SPACE;
		return add_space(&reply->space, fd, description);
	}
	reply->body = WIRE_BODY_ATTRIBUTES;
	reply->attributes = description->attributes;
	switch (query->request->operation) {
	case WIRE_OPEN:
		if ((query->request->flags & WIRE_WHOLE) && !S_ISREG(description->attributes.mode))
			return 0;
		return open_file(query, fd, description, quick);
	case WIRE_SEEK:
		return open_file(query, fd, description, quick) ?: seek(query);
	case WIRE_READLINK:
		return read_link(query, fd, description);
	case WIRE_LIST:
		return listing_start(query, fd, description);
	default:
		return 0;
	}
}

static int run(struct query *query, bool quick)
{
	const struct wire_request *request = query->request;
	struct description description = {};
	int fd, error;

	if (!query->export)
		return run_on_root(query);
	if (request->operation == WIRE_LIST && request->offset)
		return listing_continue(query);
	/* An open file may have lost its name. */
	if (request->operation == WIRE_SEEK) {
		query->descriptor = descriptor_find(&request->identity);
		if (query->descriptor)
			return query->descriptor->export_id == query->export->id ? seek(query)
										 : -ESTALE;
	}
	fd = resolve(query, quick, &description);
	if (fd < 0)
		return fd;
	query->was_cold &= description.volume.local && S_ISREG(description.attributes.mode);
	error = run_on_file(query, fd, &description, quick);
	if (!error && query->reply->body == WIRE_BODY_ATTRIBUTES)
		describe_access(&query->reply->attributes, fd,
				query->descriptor ? query->descriptor->fd : -1);
	close(fd);
	return error;
}

bool query_run(struct query *query, bool quick)
{
	int error = run(query, quick);

	if (error)
		*query->reply = (struct wire_reply){ .tag = query->reply->tag };
	if (quick && error == -EAGAIN)
		return false;
	if (error == -EMFILE || error == -ENFILE)
		log_unless_repeated("out of file descriptors; raise the limit of open files");
	query->was_cold &= !error;
	query->reply->error = error;
	return true;
}
