/*
 * OPENDIR and READDIRPLUS. Each open directory keeps the names that it has fetched, so that its
 * offsets are plain indexes that stay valid, whatever happens to the directory or the server.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/fs/access.h"
#include "client/fs/attributes.h"
#include "client/fs/operations.h"
#include "client/fs/report.h"
#include "client/remote/listing.h"

/* The first is small, since many a directory is opened only to open something in it. */
#define FIRST_FETCH (64 * KIB)
#define LATER_FETCH (256 * KIB)
#define DOT_ENTRIES 2

struct directory {
	struct listing listing;
	enum listing_detail detail;
	bool begun; /* so that offset 0 means rewinddir() */
	uint64_t opened_at;
	bool unchecked;     /* opened without the server, so its first listing has to show: */
	uint64_t judged_by; /* the permissions that the kernel held then */
	char *report;       /* under the lock of the tables */
};

struct list_call {
	struct call call;
	enum listing_detail detail;
	struct directory *directory; /* pinned by a READDIRPLUS, as are these two of it */
	size_t size, index;
};

static struct directory *directory_of(const struct fs *fs, const struct handle *handle)
{
	return *handle_local(&fs->tables, handle);
}

void fs_close_directory(struct fs *fs, struct handle *handle)
{
	struct directory *directory = directory_of(fs, handle);

	listing_reset(&directory->listing);
	free(directory->report);
	free(directory);
	handle_destroy(&fs->tables, handle);
}

static void fetch(struct list_call *call, uint64_t cursor, call_step *next)
{
	struct request *request = &call->call.request;

	*request = request_about(call->call.node, WIRE_LIST, call->call.path);
	request->flags |= call->detail == DETAIL_NAMES ? WIRE_NAMES : 0;
	request->flags |= call->directory ? 0 : access_flag(call->call.fs);
	request->offset = cursor;
	request->length = cursor ? LATER_FETCH : FIRST_FETCH;
	call_send(&call->call, next);
}

/* @first is the call that fetched the first names, or NULL. */
static void grant(struct fs *fs, const struct caller *caller, struct node *node,
		  const struct list_call *first)
{
	struct directory *directory = calloc(1, sizeof(*directory));
	struct handle *handle = directory ? handle_create(&fs->tables, node, NEVER) : NULL;
	struct fuse_open_out out = { handle ? handle->record.number : 0 };
	int error = handle ? 0 : -ENOMEM;

	if (handle)
		*handle_local(&fs->tables, handle) = directory;
	if (handle && first) {
		directory->detail = first->detail;
		directory->opened_at = first->call.request.submitted_at;
		error = listing_absorb(&directory->listing, &first->call.request,
				       directory->opened_at);
	} else if (handle) {
		lock_take(&fs->tables.lock);
		directory->unchecked = access_flag(fs) && *fs->tables.root_path;
		directory->judged_by = access_is_fresh(fs, node, caller) ? node->permissions : 0;
		lock_drop(&fs->tables.lock);
	}
	out.open_flags = fs->options->immutable ? FOPEN_CACHE_DIR | FOPEN_KEEP_CACHE : 0;
	if (!error) {
		reply_data(fs->channel, caller, &out, sizeof(out));
		return;
	}
	if (handle)
		fs_close_directory(fs, handle);
	else
		free(directory);
	reply_error(fs->channel, caller, error);
}

static void grant_listed(struct call *call)
{
	grant(call->fs, &call->waiter.caller, call->node, (struct list_call *)call);
	call_destroy(call, call->worker);
}

static void grant_unlisted(struct waiter *waiter)
{
	struct call *call = container_of(waiter, struct call, waiter);

	grant(call->fs, &waiter->caller, call->node, NULL);
}

static void opened(struct call *call)
{
	struct fs *fs = call->fs;
	struct node *parent = node_parent(&fs->tables, call->node);

	if (call->request.error && !parent) {
		grant_unlisted(&call->waiter);
		call_destroy(call, call->worker);
	} else if (call->request.error) {
		access_fail(call, parent, call->request.error);
	} else if (access_asks_again(call, NULL)) {
		fetch((struct list_call *)call, 0, opened);
	} else {
		lock_take(&fs->tables.lock);
		access_compare(call, call->node, &call->request.reply.attributes);
		lock_drop(&fs->tables.lock);
		access_check(call, parent, grant_listed);
	}
}

/* Fetching here lets the kernel try again after ESTALE. The root opens without the server too. */
void fs_opendir(struct fs_worker *worker, const struct caller *caller, struct node *node,
		unsigned flags)
{
	struct fs *fs = worker->fs;
	struct list_call *call;

	if (fs->options->immutable ||
	    (!node->parent &&
	     (!access_flag(fs) || !*fs->tables.root_path || (flags & REPORT_OPEN_FLAG) ||
	      client_state(fs->client) == ROUTE_DOWN))) {
		grant(fs, caller, node, NULL);
	} else if ((call = call_create(worker, caller, sizeof(*call), node, NULL))) {
		call->detail = habits_lists(&fs->habits, caller->thread, caller->arrived_at);
		call->call.waiter.fall_back = node->parent ? NULL : grant_unlisted;
		fetch(call, 0, opened);
	}
}

/* An entry without a node gives the name alone. */
static void describe_entry(struct list_call *call, struct fuse_entry_out *entry, const char *name,
			   const struct wire_attributes *attributes, uint64_t fetched_at)
{
	struct directory *directory = call->directory;
	struct fs *fs = call->call.fs;
	pid_t thread = call->call.waiter.caller.thread;
	uint64_t now = call->call.worker->loop.now, age = now - MIN(fetched_at, now);

	if (directory->detail != DETAIL_ALL && !S_ISDIR(attributes->mode)) {
		call->call.node->withheld_from = thread;
		if (directory->detail == DETAIL_ALL_BUT_ONE) {
			habits_withheld(&fs->habits, thread, false);
			directory->detail = DETAIL_ALL;
		}
	} else if (!(attributes->flags & WIRE_TYPE_ONLY) && trust_time(fs, age) &&
		   fetched_at > fs->expired_at) {
		entry_fill(fs, entry, call->call.node, name, attributes,
			   call->call.waiter.caller.arrived_at, age, true);
	}
}

/* Returns the entry's size, or 0 if it does not fit. */
static size_t add_entry(struct list_call *call, size_t index, struct fuse_direntplus *out,
			size_t room)
{
	const struct node *node = call->call.node;
	const struct node *dot =
		index && node->parent ? node_parent(&call->call.fs->tables, node) : node;
	struct wire_entry listed = { { .inode = dot->inode, .mode = S_IFDIR }, "..", index + 1 };
	uint64_t fetched_at = index < DOT_ENTRIES ? 0
						  : listing_entry(&call->directory->listing,
								  index - DOT_ENTRIES, &listed);
	size_t size = FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET_DIRENTPLUS + listed.name_length);
	char name[WIRE_NAME_MAX + 1];

	if (size > room)
		return 0;
	memset(out, 0, size);
	out->dirent = (struct fuse_dirent){ listed.attributes.inode, index + 1, listed.name_length,
					    (listed.attributes.mode & S_IFMT) >> 12 };
	memcpy(out->dirent.name, listed.name, listed.name_length);
	*(char *)mempcpy(name, listed.name, listed.name_length) = '\0';
	if (index >= DOT_ENTRIES)
		describe_entry(call, &out->entry_out, name, &listed.attributes, fetched_at);
	return size;
}

static void listed(struct call *call);

static void read_on(struct list_call *call)
{
	const struct listing *listing = &call->directory->listing;
	size_t used = 0, added = 1;
	char *buffer;

	if (!listing_suffices(listing, MAX(call->index, DOT_ENTRIES) - DOT_ENTRIES)) {
		fetch(call, listing->cursor, listed);
		return;
	}
	buffer = malloc(call->size);
	for (size_t i = call->index; buffer && added && i < DOT_ENTRIES + listing->count;
	     i++, used += added)
		added = add_entry(call, i, (struct fuse_direntplus *)(buffer + used),
				  call->size - used);
	if (buffer)
		call_reply(&call->call, buffer, used);
	else
		call_fail(&call->call, -ENOMEM);
	free(buffer);
}

static void listed(struct call *call)
{
	struct directory *directory = ((struct list_call *)call)->directory;
	const struct request *request = &call->request;
	int error = -ESTALE;

	directory->unchecked &=
		request->error || request->reply.attributes.permissions != directory->judged_by;
	if (request->error || !directory->unchecked)
		error = listing_absorb(&directory->listing, request, request->submitted_at);
	if (error)
		call_fail(call, error);
	else
		read_on((struct list_call *)call);
}

/* The kernel sends one at a time for an open directory, so the listing needs no lock. */
void fs_readdirplus(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
		    const struct fuse_read_in *in)
{
	struct fs *fs = worker->fs;
	struct directory *directory = directory_of(fs, handle);
	struct list_call *call = call_create(worker, caller, sizeof(*call),
					     node_find(&fs->tables, handle->node), NULL);

	if (!call)
		return;
	if (!in->offset && (directory->begun ||
			    caller->arrived_at > directory->opened_at + fs->options->attr_timeout))
		listing_reset(&directory->listing);
	directory->begun = true;
	call->directory = directory;
	call->detail = directory->detail;
	call->size = in->size;
	call->index = MIN(in->offset, DOT_ENTRIES + LISTING_ENTRIES_MAX);
	read_on(call);
}

/* The first page takes a snapshot of the report, and the others come from it. */
void fs_ioctl(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
	      const struct fuse_ioctl_in *in)
{
	const struct report_page *asked = (const void *)(in + 1);
	struct fs *fs = worker->fs;
	struct directory *directory;
	struct {
		struct fuse_ioctl_out head;
		struct report_page page;
	} out = {};
	char *fresh;

	if (in->cmd != REPORT_IOCTL || !(in->flags & FUSE_IOCTL_DIR) ||
	    in->in_size != sizeof(*asked)) {
		reply_error(fs->channel, caller, -ENOTTY);
		return;
	}
	directory = directory_of(fs, handle);
	out.page.offset = asked->offset;
	fresh = asked->offset ? NULL : report_create(fs, caller, asked->text);

	lock_take(&fs->tables.lock);
	if (!asked->offset) {
		free(directory->report);
		directory->report = fresh;
	}
	if (directory->report && asked->offset < strlen(directory->report))
		strncpy(out.page.text, directory->report + asked->offset,
			sizeof(out.page.text) - 1);
	lock_drop(&fs->tables.lock);
	reply_data(fs->channel, caller, &out, sizeof(out));
}
