/* Answers the requests that name a path. */
#include "server/export/query.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "server/export/listing.h"
#include "server/export/path.h"
#include "server/export/space.h"
#include "server/export/walk.h"
#include "server/io/lease.h"

static const struct digests empty_fold = { WIRE_FOLD_START, WIRE_FOLD_START };

/* What a query has found. The descriptors are O_PATH, and negative where there is none. */
struct target {
	int root;
	int parent; /* opened only if the request asks about it; may be the root's descriptor */
	int fd;     /* none for a file that was found by its identity alone */
	struct description description;
	struct description parent_description; /* with WIRE_SAME_PARENT; see describe_identity() */
};

static bool is_gone(int error)
{
	return error == -ENOENT || error == -ENOTDIR || error == -ELOOP || error == -EXDEV;
}

static int stale_if_gone(int error)
{
	return is_gone(error) ? -ESTALE : error;
}

static int open_described(struct query *query, int directory, char *path, bool quick,
			  struct target *target)
{
	int fd = *path ? path_open_beneath(directory, path, 0, quick)
		       : fcntl(directory, F_DUPFD_CLOEXEC, 0);

	query->was_cold |= quick && fd == -EAGAIN;
	if (fd < 0)
		return *path ? fd : -errno;
	target->fd = fd;
	return describe(query->export, fd, quick, &target->description);
}

static int open_by_way_of_parent(struct query *query, bool quick, struct target *target)
{
	bool same_parent = query->request->flags & WIRE_SAME_PARENT;
	char *slash = strrchr(query->path, '/');
	struct description *parent = &target->parent_description;
	int error, parent_error;

	target->parent = target->root;
	if (slash) {
		*slash = '\0';
		target->parent = path_open_beneath(target->root, query->path, O_DIRECTORY, quick);
		*slash = '/';
		if (target->parent < 0)
			return same_parent ? stale_if_gone(target->parent) : target->parent;
	}
	error = open_described(query, target->parent, slash ? slash + 1 : query->path, quick,
			       target);
	if (!same_parent)
		return error;
	/* Or a name looked up in a renamed directory would come from its successor. */
	parent_error = describe_identity(query->export, target->parent,
					 error ? NULL : &target->description, quick, parent);
	if (!parent_error &&
	    !wire_same_identity(&parent->attributes.identity, &query->request->identity))
		return -ESTALE;
	return parent_error ?: error;
}

/* Opens the path and describes it, checking the identity that the request expects. */
static int find_by_path(struct query *query, bool quick, struct target *target)
{
	const struct wire_request *request = query->request;
	int error;

	target->root = path_open_export(query->export, quick);
	if (target->root < 0)
		return target->root;
	if ((request->flags & (WIRE_SAME_PARENT | WIRE_WALK)) && *query->path)
		error = open_by_way_of_parent(query, quick, target);
	else
		error = open_described(query, target->root, query->path, quick, target);

	if (!(request->flags & WIRE_SAME_FILE))
		return error;
	if (!error &&
	    !wire_same_identity(&target->description.attributes.identity, &request->identity))
		return -ESTALE;
	return stale_if_gone(error);
}

static int find_held(struct query *query, bool quick, struct target *target)
{
	int error;

	if (target->fd >= 0)
		close(target->fd);
	target->fd = -1;
	query->descriptor = descriptor_find(&query->request->identity);
	if (!query->descriptor || query->descriptor->export_id != query->export->id)
		return -ESTALE;
	error = describe(query->export, query->descriptor->fd, quick, &target->description);
	/* It is the same file, even where the ctime is part of the identity and has moved. */
	target->description.attributes.identity = query->descriptor->identity;
	return error;
}

/* Without file handles a change moves the identity. While the file is open, its inode tells. */
static int find_changed(struct query *query, bool quick, struct target *target)
{
	const struct description named = target->description, *held = &target->description;
	int error = target->fd >= 0 && S_ISREG(named.status.stx_mode) && !named.volume.local
			    ? find_held(query, quick, target)
			    : -ESTALE;

	if (error)
		return error;
	return held->volume.device == named.volume.device &&
			       held->status.stx_ino == named.status.stx_ino &&
			       held->attributes.changed.seconds >= named.attributes.changed.seconds
		       ? 0
		       : -ESTALE;
}

static int find(struct query *query, bool quick, struct target *target)
{
	unsigned flags = query->request->flags;
	int error = find_by_path(query, quick, target);

	if (error == -ESTALE && (flags & WIRE_SAME_FILE) && (query->capabilities & WIRE_CAN_HOLD))
		error = (flags & WIRE_HELD ? find_held : find_changed)(query, quick, target);
	/* The list of exports gives this number without looking at the export. */
	if (!*query->path)
		target->description.attributes.inode = describe_inode(query->export, NULL, 0);
	return error;
}

static void close_target(const struct target *target)
{
	if (target->fd >= 0)
		close(target->fd);
	if (target->parent >= 0 && target->parent != target->root)
		close(target->parent);
	if (target->root >= 0)
		close(target->root);
}

static int open_file(struct query *query, const struct target *target, bool quick)
{
	uint32_t mode = target->description.attributes.mode;

	/* Never a device node, FIFO or socket from a tree. */
	if (!S_ISREG(mode))
		return S_ISDIR(mode) ? -EISDIR : S_ISLNK(mode) ? -ELOOP : -EOPNOTSUPP;
	if (query->descriptor)
		return 0;
	return descriptor_open(query->export, target->fd, &target->description, quick,
			       &query->descriptor);
}

/* A file that is changing may be replaced before its OPEN arrives, again and again. */
static int hold_if_changing(struct query *query, const struct target *target, bool quick)
{
	if (!(query->request->flags & WIRE_HELD) ||
	    (target->description.attributes.flags & (WIRE_SETTLED | WIRE_DRIVE)))
		return 0;
	return open_file(query, target, quick) == -EAGAIN && quick ? -EAGAIN : 0;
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

static bool wants_walk(const struct wire_request *request, uint32_t mode)
{
	if (!(request->flags & WIRE_WALK))
		return false;
	return request->operation == WIRE_OPEN || request->operation == WIRE_READLINK ||
	       (request->operation == WIRE_LIST && !wire_has_cursor(request)) ||
	       (request->operation == WIRE_LOOKUP && S_ISDIR(mode));
}

static void report_fold(struct query *query, struct digests fold)
{
	query->reply->path_permissions = fold.permissions;
	query->reply->path_attributes = query->capabilities & WIRE_CAN_KEEP ? fold.attributes : 0;
}

static int run_on_root(struct query *query)
{
	struct wire_reply *reply = query->reply;

	if (wants_walk(query->request, S_IFDIR))
		report_fold(query, empty_fold);
	switch (query->request->operation) {
	case WIRE_LOOKUP:
	case WIRE_XATTRS:
		reply->body = WIRE_BODY_ATTRIBUTES;
		describe_root(query->capabilities, &reply->attributes);
		return 0;
	case WIRE_LIST:
		return listing_of_exports(query);
	default:
		return query->request->operation == WIRE_OPEN ? -EISDIR : -EINVAL;
	}
}

static int operate(struct query *query, const struct target *target, bool quick)
{
	const struct description *description = &target->description;

	switch (query->request->operation) {
	case WIRE_LOOKUP:
		return hold_if_changing(query, target, quick);
	case WIRE_OPEN:
		if ((query->request->flags & WIRE_WHOLE) && !S_ISREG(description->attributes.mode))
			return 0;
		return open_file(query, target, quick);
	case WIRE_SEEK:
		return open_file(query, target, quick) ?: seek(query);
	case WIRE_READLINK:
		return read_link(query, target->fd, description);
	case WIRE_LIST:
		return listing_start(query, target->fd, description);
	default:
		return 0;
	}
}

/* The probe for a writer comes before describe_access() takes its last look at the version. */
static int report_attributes(struct query *query, struct target *target)
{
	struct description *description = &target->description;
	struct descriptor *descriptor = query->descriptor;
	struct file_at file = { descriptor ? descriptor->fd : target->fd, "", descriptor != NULL };
	struct xattr_payload payload = { query->buffer, query->request->length };
	unsigned operation = query->request->operation;
	bool has_writer = operation == WIRE_OPEN && descriptor && !descriptor->device_size &&
			  description->left_alone &&
			  lease_finds_writer(query->export, descriptor, description);
	int error = describe_access(&file, query->capabilities,
				    operation == WIRE_XATTRS ? &payload : NULL, description);

	if (has_writer)
		description->attributes.flags &= ~WIRE_SETTLED;
	query->reply->body = WIRE_BODY_ATTRIBUTES;
	query->reply->attributes = description->attributes;
	query->reply->length += payload.length;
	return error;
}

static int report_walk(struct query *query, const struct target *target, bool quick)
{
	struct walk walk = { query->export, target->root, target->parent,
			     .volume = &target->description.volume, .quick = quick };
	struct digests fold = {};
	int error;

	if (!wants_walk(query->request, target->description.attributes.mode))
		return 0;
	if (!*query->path)
		report_fold(query, empty_fold);
	if (target->parent < 0)
		return 0;
	if (target->parent_description.status.stx_mask)
		walk.parent_status = &target->parent_description.status;
	for (const char *at = query->path; *at; at++)
		walk.depth += *at == '/';
	error = walk_fold(&walk, &fold);
	report_fold(query, fold);
	return is_gone(error) ? 0 : error;
}

static int run_on_target(struct query *query, struct target *target, bool quick)
{
	const struct description *description = &target->description;
	int error;

	query->was_cold &= description->volume.local && S_ISREG(description->attributes.mode);
	if (query->request->operation == WIRE_STATFS) {
		query->reply->body = WIRE_BODY_SPACE;
		return space_measure(query->descriptor ? query->descriptor->fd : target->fd,
				     description, &query->reply->space);
	}
	error = operate(query, target, quick);
	error = error ?: report_attributes(query, target);
	return error ?: report_walk(query, target, quick);
}

static int run(struct query *query, bool quick)
{
	const struct wire_request *request = query->request;
	struct target target = { .root = -1, .parent = -1, .fd = -1 };
	int error;

	if (!query->export)
		return run_on_root(query);
	if (request->operation == WIRE_LIST && wire_has_cursor(request))
		return listing_continue(query);
	/* An open file may have lost its name. */
	if (request->operation == WIRE_SEEK) {
		query->descriptor = descriptor_find(&request->identity);
		if (query->descriptor)
			return query->descriptor->export_id == query->export->id ? seek(query)
										 : -ESTALE;
	}
	error = find(query, quick, &target) ?: run_on_target(query, &target, quick);
	close_target(&target);
	return error;
}

bool query_run(struct query *query, bool quick)
{
	int error = run(query, quick);

	if (error) {
		*query->reply = (struct wire_reply){ .tag = query->reply->tag };
		descriptor_release(query->descriptor);
		query->descriptor = NULL;
	}
	if (quick && error == -EAGAIN)
		return false;
	if (error == -EMFILE || error == -ENFILE)
		log_unless_repeated("out of file descriptors; raise the limit of open files");
	query->was_cold &= !error;
	query->reply->error = error;
	return true;
}
