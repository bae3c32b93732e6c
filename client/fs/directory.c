/*
 * OPENDIR and READDIRPLUS. Each open directory keeps the names that it has fetched, so that its
 * offsets are plain indexes that stay valid, whatever happens to the directory or the server. Where
 * a listing is kept, and the server shows the directory unchanged, the open shares that instead.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/fs/access.h"
#include "client/fs/attributes.h"
#include "client/fs/operations.h"
#include "client/fs/recall.h"
#include "client/fs/report.h"
#include "client/fs/survey.h"

/* The first is small, since many a directory is opened only to open something in it. */
#define FIRST_FETCH (64 * KIB)
#define LATER_FETCH (256 * KIB)
#define DOT_ENTRIES 2
/* A walker looks each subdirectory up, which costs what describing this many names does. */
#define NAMES_PER_SUBDIRECTORY 32

struct directory {
	struct shared_listing *shared; /* NULL until it is read */
	bool recalled;                 /* another open has fetched that */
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

static void forget_names(struct fs *fs, struct directory *directory)
{
	lock_take(&fs->tables.lock);
	shared_listing_release(directory->shared);
	lock_drop(&fs->tables.lock);
	directory->shared = NULL;
	directory->recalled = false;
}

void fs_close_directory(struct fs *fs, struct handle *handle)
{
	struct directory *directory = directory_of(fs, handle);

	forget_names(fs, directory);
	free(directory->report);
	free(directory);
	handle_destroy(&fs->tables, handle);
}

static void fetch(struct list_call *call, uint64_t cursor, call_step *next)
{
	struct request *request = &call->call.request;

	*request = request_about(call->call.node, WIRE_LIST, call->call.path);
	request->flags |= call->detail == DETAIL_NAMES ? WIRE_NAMES : 0;
	request->flags |= call->directory ? 0 : walk_flag(call->call.fs);
	request->offset = cursor;
	request->length = cursor ? LATER_FETCH : FIRST_FETCH;
	call_send(&call->call, next);
}

static int absorb(struct directory *directory, const struct call *call)
{
	const struct request *request = &call->request;
	int error;

	if (!directory->shared)
		directory->shared =
			shared_listing_create(request->submitted_at, request->flags & WIRE_NAMES);
	if (!directory->shared)
		return -ENOMEM;
	error = listing_absorb(&directory->shared->listing, request, request->submitted_at);
	if (!error)
		recall_keep(call->fs, call->node, directory->shared);
	return error;
}

/* Needs the lock of the tables. The kept listing, if it is of the version that @call has seen. */
static struct shared_listing *kept_for(const struct call *call)
{
	const struct known_directory *known = recall_directory(call->fs, call->node);
	struct shared_listing *kept = known ? known->listing : NULL;

	return kept && recall_same_version(&kept->listing, &call->request.reply.attributes) ? kept
											    : NULL;
}

/* If it has been dropped since the check, the first READDIRPLUS fetches the names. */
static void share_kept(struct directory *directory, const struct call *call)
{
	struct tables *tables = &call->fs->tables;

	lock_take(&tables->lock);
	directory->shared = kept_for(call);
	directory->recalled = directory->shared;
	if (directory->recalled) {
		directory->shared->references++;
		kept_touch(&tables->kept, directory->shared);
	}
	lock_drop(&tables->lock);
}

/* @first is the call that has checked the directory, or NULL. */
static void grant(struct fs *fs, const struct caller *caller, struct node *node,
		  const struct list_call *first)
{
	struct directory *directory = calloc(1, sizeof(*directory));
	struct handle *handle =
		directory ? handle_create(&fs->tables, node, caller->unique, NEVER) : NULL;
	struct fuse_open_out out = { handle ? handle->record.number : 0 };
	int error = handle ? 0 : -ENOMEM;

	if (handle)
		*handle_local(&fs->tables, handle) = directory;
	if (handle && first) {
		directory->detail = first->detail;
		directory->opened_at = first->call.request.submitted_at;
		if (first->call.request.operation == WIRE_LIST)
			error = absorb(directory, &first->call);
		else
			share_kept(directory, &first->call);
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
		recall_note(fs, call->node, &call->request.reply.attributes,
			    call->request.submitted_at);
		lock_drop(&fs->tables.lock);
		access_check(call, parent, grant_listed);
	}
}

static void checked(struct call *call)
{
	bool holds;

	lock_take(&call->fs->tables.lock);
	holds = !call->request.error && kept_for(call);
	lock_drop(&call->fs->tables.lock);
	if (holds || call->request.error)
		opened(call);
	else
		fetch((struct list_call *)call, 0, opened);
}

/* Its names may be right, but a listing that lacks fresh attributes can cost a lookup for each. */
static bool kept_would_do(const struct list_call *call)
{
	struct fs *fs = call->call.fs;
	const struct known_directory *known = recall_directory(fs, call->call.node);
	const struct shared_listing *kept = known ? known->listing : NULL;
	uint64_t soon = call->call.waiter.caller.arrived_at + fs->options->attr_timeout / 2;

	if (!kept)
		return false;
	if (recall_is_current(fs, kept->asked_at, soon) &&
	    (!kept->names_only || call->detail == DETAIL_NAMES))
		return true;
	return kept->listing.directories * NAMES_PER_SUBDIRECTORY <= kept->listing.count &&
	       (call->detail == DETAIL_NAMES || survey_may_follow(fs, known));
}

static void check_or_fetch(struct list_call *call)
{
	struct fs *fs = call->call.fs;
	bool check;

	lock_take(&fs->tables.lock);
	check = kept_would_do(call);
	lock_drop(&fs->tables.lock);
	if (!check) {
		fetch(call, 0, opened);
		return;
	}
	call->call.request = request_about(call->call.node, WIRE_LOOKUP, call->call.path);
	call->call.request.flags |= walk_flag(fs);
	call_send(&call->call, checked);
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
		check_or_fetch(call);
	}
}

static bool may_tell(const struct list_call *call, const char *name,
		     const struct wire_attributes *attributes, uint64_t fetched_at)
{
	const struct caller *caller = &call->call.waiter.caller;
	const struct node *parent = call->call.node;
	struct fs *fs = call->call.fs;
	bool may;

	if ((attributes->flags & WIRE_TYPE_ONLY) ||
	    !trust_time(fs, age_at(fetched_at, caller->arrived_at)))
		return false;
	lock_take(&fs->tables.lock);
	may = call->directory->recalled
		      ? recall_may_tell(fs, caller, parent, node_named(&fs->tables, parent, name),
					attributes, fetched_at)
		      : fetched_at > fs->expired_at;
	lock_drop(&fs->tables.lock);
	return may;
}

/* An entry without a node gives the name alone. */
static void describe_entry(struct list_call *call, struct fuse_entry_out *entry, const char *name,
			   const struct wire_attributes *attributes, uint64_t fetched_at)
{
	struct directory *directory = call->directory;
	struct fs *fs = call->call.fs;
	pid_t thread = call->call.waiter.caller.thread;
	uint64_t now = call->call.waiter.caller.arrived_at, age = age_at(fetched_at, now);

	if (directory->detail != DETAIL_ALL && !S_ISDIR(attributes->mode)) {
		call->call.node->withheld_from = thread;
		if (directory->detail == DETAIL_ALL_BUT_ONE) {
			habits_withheld(&fs->habits, thread, false);
			directory->detail = DETAIL_ALL;
		}
	} else if (may_tell(call, name, attributes, fetched_at)) {
		entry_fill(fs, entry, call->call.node, name, attributes, now - age, age, true);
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
						  : listing_entry(&call->directory->shared->listing,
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
	const struct shared_listing *shared = call->directory->shared;
	const struct listing *listing = shared ? &shared->listing : NULL;
	size_t used = 0, added = 1;
	char *buffer;

	if (!listing || !listing_suffices(listing, MAX(call->index, DOT_ENTRIES) - DOT_ENTRIES)) {
		fetch(call, listing ? listing->cursor : 0, listed);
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
		error = absorb(directory, call);
	if (error)
		call_fail(call, error);
	else
		read_on((struct list_call *)call);
}

/* The kernel sends one at a time for an open directory, so a listing that grows needs no lock. */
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
		forget_names(fs, directory);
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
