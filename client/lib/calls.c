/* The blocking calls. Each takes a context, and turns its loop on the caller's own thread. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/lib/library.h"
#include "client/remote/listing.h"
#include "client/remote/resolve.h"

/* A call about a path. */
struct call {
	struct penstock *server;
	struct context *context;
	char given[WIRE_PATH_MAX + 1]; /* from the directory of all exports */
	struct resolution found;
};

static int call_begin(struct call *call, struct penstock *server, const char *path)
{
	const char *root = server->client->path;
	int error = library_check_process(server);

	if (error)
		return error;
	path += strspn(path, "/");
	if (snprintf(call->given, sizeof(call->given), "%s%s%s", root, *root && *path ? "/" : "",
		     path) > WIRE_PATH_MAX)
		return library_explain(server, call->given, -ENAMETOOLONG);
	call->server = server;
	call->context = context_take(server);
	return 0;
}

static int call_end(struct call *call, int result)
{
	context_give_back(call->context);
	return library_explain(call->server, call->given, result);
}

static int resolve(struct call *call, bool follow)
{
	struct context *context = call->context;
	int error;

	background_enter(&context->queue->background);
	error = resolve_path(context->queue->core, call->given, WIRE_STREAMS, follow,
			     context->buffer, context->region, &call->found);
	background_leave(&context->queue->background);
	return error;
}

/* Makes a request whose data goes to the context's buffer. */
static int fetch(struct context *context, struct request *request)
{
	request->buffer = context->buffer;
	request->region = context->region;
	request->length = MIN(context->size, WIRE_BLOCK_SIZE);
	return library_queue_call(context->queue, request);
}

static struct penstock_attributes publish(const struct wire_attributes *wire)
{
	return (struct penstock_attributes){
		.size = wire->size,
		.blocks = wire->blocks,
		.inode = wire->inode,
		.accessed = { wire->accessed.seconds, wire->accessed.nanoseconds },
		.modified = { wire->modified.seconds, wire->modified.nanoseconds },
		.changed = { wire->changed.seconds, wire->changed.nanoseconds },
		.mode = wire->mode,
		.links = wire->links,
		.owner = wire->owner,
		.group = wire->group,
		.flags = (wire->flags & WIRE_DRIVE ? PENSTOCK_DRIVE : 0) |
			 (wire->flags & WIRE_STREAM ? PENSTOCK_STREAM : 0) |
			 (wire->flags & WIRE_TYPE_ONLY ? PENSTOCK_TYPE_ONLY : 0),
	};
}

static int describe(struct penstock *server, const char *path, bool follow,
		    struct penstock_attributes *attributes)
{
	struct call call;
	int error = call_begin(&call, server, path);

	if (error)
		return error;
	error = resolve(&call, follow);
	if (!error)
		*attributes = publish(&call.found.attributes);
	return call_end(&call, error);
}

int penstock_stat(struct penstock *server, const char *path, struct penstock_attributes *attributes)
{
	return describe(server, path, true, attributes);
}

int penstock_lstat(struct penstock *server, const char *path,
		   struct penstock_attributes *attributes)
{
	return describe(server, path, false, attributes);
}

int penstock_readlink(struct penstock *server, const char *path, char *target, size_t size)
{
	struct call call;
	struct request request = { WIRE_READLINK, WIRE_STREAMS, .path = call.found.path };
	int error = call_begin(&call, server, path);

	if (error)
		return error;
	error = resolve(&call, false) ?: fetch(call.context, &request);
	if (error || request.received >= size)
		return call_end(&call, error ?: -ERANGE);
	*(char *)mempcpy(target, request.buffer, request.received) = '\0';
	return call_end(&call, (int)request.received);
}

static int gather(struct call *call, struct listing *listing)
{
	int error = S_ISDIR(call->found.attributes.mode) ? 0 : -ENOTDIR;

	while (!error && !listing->complete) {
		struct request request = { WIRE_LIST, WIRE_STREAMS | WIRE_SAME_FILE,
					   call->found.attributes.identity, listing->cursor,
					   .path = call->found.path };

		fetch(call->context, &request);
		error = listing_absorb(listing, &request, 0);
	}
	return error;
}

int penstock_list(struct penstock *server, const char *path,
		  int (*visit)(void *context, const char *name,
			       const struct penstock_attributes *attributes),
		  void *context)
{
	struct listing listing = {};
	struct call call;
	int result = call_begin(&call, server, path);

	if (result)
		return result;
	/* The context goes back before the visits, which may need it. */
	result = call_end(&call, resolve(&call, true) ?: gather(&call, &listing));
	for (size_t i = 0; i < listing.count && !result; i++) {
		struct penstock_attributes attributes;
		char name[WIRE_NAME_MAX + 1];
		struct wire_entry entry;

		listing_entry(&listing, i, &entry);
		*(char *)mempcpy(name, entry.name, entry.name_length) = '\0';
		attributes = publish(&entry.attributes);
		result = visit(context, name, &attributes);
	}
	listing_reset(&listing);
	return result;
}

static int open_path(struct penstock_queue *queue, const char *path, unsigned flags,
		     struct penstock_file **result, struct penstock_attributes *attributes)
{
	struct request request = { WIRE_OPEN, flags, .path = path };
	size_t path_size = strlen(path) + 1;
	struct penstock_file *file = calloc(1, sizeof(*file) + path_size);
	int error = file ? library_queue_call(queue, &request) : -ENOMEM;

	if (error) {
		free(file);
		return error;
	}
	file->server = queue->server;
	file->references = 1;
	file->identity = request.reply.attributes.identity;
	file->connection = request.stream_connection;
	file->queue = file->connection ? queue : NULL;
	memcpy(file->path, path, path_size);
	queue->server->handles++;
	if (attributes)
		*attributes = publish(&request.reply.attributes);
	*result = file;
	return 0;
}

/* Whether the server takes @path as it is. */
static bool is_plain(const char *path)
{
	size_t length = strcspn(path, "/");

	while (wire_name_valid(path, length) && path[length]) {
		path += length + 1;
		length = strcspn(path, "/");
	}
	return wire_name_valid(path, length);
}

int penstock_open(struct penstock *server, const char *path, struct penstock_file **file,
		  struct penstock_attributes *attributes)
{
	struct call call;
	int error = call_begin(&call, server, path);

	if (error)
		return error;
	/* One round trip, unless there is a symlink on the way or the name may be a stream's. */
	error = is_plain(call.given)
			? open_path(call.context->queue, call.given, 0, file, attributes)
			: -ELOOP;
	if (error != -ELOOP && error != -ENOENT)
		return call_end(&call, error);
	error = resolve(&call, true);
	if (!error && (call.found.attributes.flags & WIRE_STREAM))
		error = -ESPIPE;
	return call_end(
		&call,
		error ?: open_path(call.context->queue, call.found.path, 0, file, attributes));
}

int penstock_open_stream(struct penstock_queue *queue, const char *path,
			 struct penstock_file **stream)
{
	struct call call;
	int error = call_begin(&call, queue->server, path);

	error = error ?: call_end(&call, resolve(&call, true));
	if (error)
		return error;
	if (!(call.found.attributes.flags & WIRE_STREAM))
		return library_fail(-EINVAL, "%.400s is no stream; use penstock_open()",
				    call.given);
	return library_explain(queue->server, call.given,
			       open_path(queue, call.found.path, WIRE_STREAMS, stream, NULL));
}

void library_file_release(struct penstock_file *file)
{
	if (!--file->references)
		free(file);
}

void penstock_close(struct penstock_file *file)
{
	if (!file || library_check_process(file->server))
		return;
	file->server->handles--;
	library_file_release(file);
}

static int64_t read_in_place(struct context *context, const struct penstock_read *read)
{
	struct penstock_completion completion = {};
	int error = penstock_submit(context->queue, read, 1);

	if (!error)
		penstock_reap(context->queue, &completion, 1, -1);
	return error ?: completion.result;
}

static int64_t read_by_copy(struct context *context, const struct penstock_read *whole)
{
	uint64_t done = 0;

	for (;;) {
		struct penstock_read part = { whole->file, context->buffer,
					      MIN(whole->length - done, context->size),
					      whole->offset + done };
		int64_t result = read_in_place(context, &part);

		if (result <= 0)
			return result ?: (int64_t)done;
		memcpy((char *)whole->buffer + done, context->buffer, result);
		done += result;
		if (done == whole->length || (uint64_t)result < part.length)
			return (int64_t)done;
	}
}

int64_t penstock_pread(struct penstock_file *file, void *buffer, size_t length, uint64_t offset)
{
	struct penstock_read read = { file, buffer, length, offset };
	int64_t result = library_check_process(file->server);
	struct context *context;
	int region;

	if (result)
		return result;
	context = context_take(file->server);
	region = region_hold(file->server, buffer, length);
	if (region < 0) {
		result = read_by_copy(context, &read);
	} else {
		result = read_in_place(context, &read);
		region_release(file->server, region);
	}
	context_give_back(context);
	return result;
}

int library_report(struct penstock *server, char **text)
{
	struct request request = { WIRE_STATS, .path = "" };
	struct context *context = context_take(server);
	int error = fetch(context, &request);

	if (!error && !(*text = strndup(context->buffer, request.received)))
		error = -ENOMEM;
	context_give_back(context);
	return library_explain(server, "", error);
}
