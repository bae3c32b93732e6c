/*
 * OPENDIR and READDIRPLUS. An offset is the server's place of a name, from which it can always go
 * on. So an open directory needs nothing but its handle's record, and its listing only saves
 * requests. Where one is kept, and the server shows the directory unchanged, the open shares that.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/fs/access.h"
#include "client/fs/attributes.h"
#include "client/fs/operations.h"
#include "client/fs/outage.h"
#include "client/fs/recall.h"
#include "client/fs/report.h"
#include "client/fs/survey.h"

/* The first is small, since many a directory is opened only to open something in it. */
#define FIRST_FETCH (64 * KIB)
#define LATER_FETCH (256 * KIB)
#define DOT_ENTRIES (WIRE_PLACE_MIN - 1)
/* A walker looks each subdirectory up, which costs what describing this many names does. */
#define NAMES_PER_SUBDIRECTORY 32

/* A handle's local. The kernel sends one READDIRPLUS at a time, so only the holders need a lock. */
struct directory {
	struct listing_holder names, report;
	bool recalled; /* another open has fetched the names */
	enum listing_detail detail;
	bool begun; /* so that offset 0 means rewinddir() */
	uint64_t opened_at;
	size_t index; /* at which the last reply began */
};

struct list_call {
	struct call call;
	enum listing_detail detail;
	struct handle *handle; /* pinned by a READDIRPLUS, as is its local */
	struct directory *directory;
	size_t size;
	uint64_t offset;
};

/* NULL without memory. */
static struct directory *directory_of(struct fs *fs, const struct handle *handle)
{
	void **local = handle_local(&fs->tables, handle);
	struct directory *directory;

	lock_take(&fs->tables.lock);
	directory = *local = *local ?: calloc(1, sizeof(*directory));
	lock_drop(&fs->tables.lock);
	return directory;
}

/* With a reference, or NULL. None is held while waiting, so that the limit counts all that lasts.
 */
static struct shared_listing *take(struct fs *fs, const struct listing_holder *holder)
{
	struct shared_listing *shared;

	lock_take(&fs->tables.lock);
	shared = holder->shared;
	if (shared)
		shared->references++;
	lock_drop(&fs->tables.lock);
	return shared;
}

/* Leaves @shared, which may be NULL, with @holder, and ends the caller's reference. */
static void leave(struct fs *fs, struct listing_holder *holder, struct shared_listing *shared)
{
	lock_take(&fs->tables.lock);
	kept_hold(&fs->tables.kept, holder, shared);
	shared_listing_release(shared);
	lock_drop(&fs->tables.lock);
}

static void release(struct fs *fs, struct shared_listing *shared)
{
	lock_take(&fs->tables.lock);
	shared_listing_release(shared);
	lock_drop(&fs->tables.lock);
}

void fs_close_directory(struct fs *fs, struct handle *handle)
{
	struct directory *directory = *handle_local(&fs->tables, handle);

	if (directory) {
		leave(fs, &directory->names, NULL);
		leave(fs, &directory->report, NULL);
	}
	free(directory);
	handle_destroy(&fs->tables, handle);
}

/* The place whose following names @call wants, or 0 for the first. */
static uint64_t place_of(const struct list_call *call)
{
	return call->offset > DOT_ENTRIES ? call->offset : 0;
}

static void fetch(struct list_call *call, uint64_t cursor, call_step *next)
{
	struct request *request = &call->call.request;

	*request = request_about(call->call.node, WIRE_LIST, call->call.path);
	request->flags |= WIRE_PLACES | (call->detail == DETAIL_NAMES ? WIRE_NAMES : 0);
	request->flags |= call->directory ? 0 : walk_flag(call->call.fs);
	request->offset = cursor ?: place_of(call);
	request->length = cursor ? LATER_FETCH : FIRST_FETCH;
	call_send(&call->call, next);
}

/* The listing that @call continues, with a reference. It grows only while it may come to be kept.
 */
static struct shared_listing *take_growing(struct directory *directory, const struct call *call)
{
	struct tables *tables = &call->fs->tables;
	struct shared_listing *shared;

	lock_take(&tables->lock);
	shared = directory->names.shared;
	if (shared && call->request.offset && shared->listing.cursor == call->request.offset &&
	    !shared->from && shared->listing.of_one_version &&
	    shared->listing.size + LATER_FETCH < tables->kept.limit / 4 * 3)
		shared->references++;
	else
		shared = NULL;
	lock_drop(&tables->lock);
	return shared;
}

/* Gives a listing with the names that @call has fetched, and a reference even after a failure. */
static int absorb(struct directory *directory, const struct list_call *call,
		  struct shared_listing **result)
{
	const struct request *request = &call->call.request;
	struct shared_listing *shared = take_growing(directory, &call->call);
	int error;

	if (!shared &&
	    (shared = shared_listing_create(request->submitted_at, request->flags & WIRE_NAMES))) {
		shared->from = place_of(call);
		directory->recalled = false;
		directory->index = 0;
	}
	*result = shared;
	if (!shared)
		return -ENOMEM;
	error = listing_absorb(&shared->listing, request, request->submitted_at);
	if (!error)
		recall_keep(call->call.fs, call->call.node, shared);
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
static int take_first_names(struct directory *directory, const struct list_call *first)
{
	struct fs *fs = first->call.fs;
	struct shared_listing *shared;
	int error = 0;

	directory->detail = first->detail;
	directory->opened_at = first->call.request.submitted_at;
	if (first->call.request.operation == WIRE_LIST) {
		error = absorb(directory, first, &shared);
		leave(fs, &directory->names, shared);
	} else {
		directory->recalled = true;
		lock_take(&fs->tables.lock);
		kept_hold(&fs->tables.kept, &directory->names, kept_for(&first->call));
		lock_drop(&fs->tables.lock);
	}
	return error;
}

/* @first is the call that has checked the directory, or NULL. */
static void grant(struct fs *fs, const struct caller *caller, struct node *node,
		  const struct list_call *first)
{
	struct handle *handle = handle_create(&fs->tables, node, caller->unique, NEVER);
	struct fuse_open_out out = { handle ? handle->record.number : 0 };
	int error = handle ? 0 : -ENOMEM;

	if (handle && first) {
		struct directory *directory = directory_of(fs, handle);

		error = directory ? take_first_names(directory, first) : -ENOMEM;
	} else if (handle) {
		lock_take(&fs->tables.lock);
		handle->unchecked = access_flag(fs) && (node->parent || *fs->tables.root_path);
		handle->judged_by = access_is_fresh(fs, node, caller) ? node->permissions : 0;
		lock_drop(&fs->tables.lock);
	}
	out.open_flags = fs->options->immutable ? FOPEN_CACHE_DIR | FOPEN_KEEP_CACHE : 0;
	if (!error) {
		reply_data(fs->channel, caller, &out, sizeof(out));
		return;
	}
	if (handle)
		fs_close_directory(fs, handle);
	reply_error(fs->channel, caller, error);
}

static void grant_listed(struct call *call)
{
	grant(call->fs, &call->waiter.caller, call->node, (struct list_call *)call);
	call_destroy(call, call->worker);
}

static bool grant_unlisted(struct call *call)
{
	const struct caller *caller = &call->waiter.caller;
	bool may;

	lock_take(&call->fs->tables.lock);
	may = !call->node->parent || !access_flag(call->fs) ||
	      (call->node->permissions && access_is_fresh(call->fs, call->node, caller));
	lock_drop(&call->fs->tables.lock);
	if (may)
		grant(call->fs, caller, call->node, NULL);
	return may;
}

static void opened(struct call *call)
{
	struct fs *fs = call->fs;
	struct node *parent = node_parent(&fs->tables, call->node);

	if (call->request.error && !parent) {
		grant_unlisted(call);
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
	bool as_df_does = (flags & (O_NONBLOCK | O_DIRECTORY)) == O_NONBLOCK; /* unlike opendir() */
	struct fs *fs = worker->fs;
	struct list_call *call;

	if (fs->options->immutable ||
	    (!node->parent &&
	     (!access_flag(fs) || !*fs->tables.root_path || (flags & REPORT_OPEN_FLAG)))) {
		grant(fs, caller, node, NULL);
	} else if ((call = call_create(worker, caller, sizeof(*call), node, NULL))) {
		call->detail = habits_lists(&fs->habits, caller->thread, caller->arrived_at);
		if ((node->parent && !as_df_does) ||
		    !outage_answers(&call->call, node_number(node), WIRE_LIST, grant_unlisted))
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

	if ((attributes->flags & WIRE_TYPE_ONLY) || budget_is_overdrawn(fs) ||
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

/* Counts from ".". Returns the entry's size, or 0 if it does not fit. */
static size_t add_entry(struct list_call *call, const struct listing *listing, size_t index,
			struct fuse_direntplus *out, size_t room)
{
	const struct node *node = call->call.node;
	const struct node *dot =
		index && node->parent ? node_parent(&call->call.fs->tables, node) : node;
	struct wire_entry listed = {
		{ .inode = dot->inode, .mode = S_IFDIR }, "..", index + 1, index + 1
	};
	uint64_t fetched_at =
		index < DOT_ENTRIES ? 0 : listing_entry(listing, index - DOT_ENTRIES, &listed);
	size_t size = FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET_DIRENTPLUS + listed.name_length);
	char name[WIRE_NAME_MAX + 1];

	if (size > room)
		return 0;
	memset(out, 0, size);
	out->dirent =
		(struct fuse_dirent){ listed.attributes.inode, listed.place, listed.name_length,
				      (listed.attributes.mode & S_IFMT) >> 12 };
	memcpy(out->dirent.name, listed.name, listed.name_length);
	*(char *)mempcpy(name, listed.name, listed.name_length) = '\0';
	if (index >= DOT_ENTRIES)
		describe_entry(call, &out->entry_out, name, &listed.attributes, fetched_at);
	return size;
}

/* Answers from the directory's index on, and ends the reference to @shared. */
static void reply_names(struct list_call *call, struct shared_listing *shared)
{
	struct directory *directory = call->directory;
	size_t index = place_of(call) ? DOT_ENTRIES + directory->index : call->offset;
	char *buffer = malloc(call->size);
	size_t used = 0, added = 1;

	for (; buffer && added && index < DOT_ENTRIES + shared->listing.count; used += added)
		added = add_entry(call, &shared->listing, index++,
				  (struct fuse_direntplus *)(buffer + used), call->size - used);
	leave(call->call.fs, &directory->names, shared);
	if (buffer)
		call_reply(&call->call, buffer, used);
	else
		call_fail(&call->call, -ENOMEM);
	free(buffer);
}

static void listed(struct call *call);

/* Ends the reference to @shared, which may be NULL. */
static void read_on(struct list_call *call, struct shared_listing *shared)
{
	struct directory *directory = call->directory;
	uint64_t place = place_of(call), cursor = 0;

	if (shared && shared->from == place)
		directory->index = 0;
	if (shared &&
	    (shared->from == place || listing_seek(&shared->listing, place, &directory->index))) {
		if (listing_suffices(&shared->listing, directory->index)) {
			reply_names(call, shared);
			return;
		}
		cursor = shared->listing.cursor;
	}
	leave(call->call.fs, &directory->names, shared);
	fetch(call, cursor, listed);
}

static void listed(struct call *call)
{
	struct list_call *list = (struct list_call *)call;
	const struct request *request = &call->request;
	struct shared_listing *shared = NULL;
	int error = request->error;

	if (error == -ECURSORLOST && (request->offset & WIRE_CURSOR_BIT)) {
		fetch(list, 0, listed);
		return;
	}
	if (!error && list->handle->unchecked) {
		if (request->reply.attributes.permissions == list->handle->judged_by)
			list->handle->unchecked = false;
		else
			error = -ESTALE;
	}
	error = error ?: absorb(list->directory, list, &shared);
	if (!error) {
		read_on(list, shared);
		return;
	}
	release(call->fs, shared);
	call_fail(call, error == -ECURSORLOST ? -EIO : error);
}

void fs_readdirplus(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
		    const struct fuse_read_in *in)
{
	struct fs *fs = worker->fs;
	struct directory *directory = directory_of(fs, handle);
	struct list_call *call;

	if (!directory || (in->offset & WIRE_CURSOR_BIT)) {
		reply_error(fs->channel, caller, directory ? -EINVAL : -ENOMEM);
		return;
	}
	call = call_create(worker, caller, sizeof(*call), node_find(&fs->tables, handle->node),
			   NULL);
	if (!call)
		return;
	if (!in->offset && (directory->begun ||
			    caller->arrived_at > directory->opened_at + fs->options->attr_timeout))
		leave(fs, &directory->names, NULL);
	directory->begun = true;
	call->handle = handle;
	call->directory = directory;
	call->detail = directory->detail;
	call->size = in->size;
	call->offset = in->offset;
	read_on(call, take(fs, &directory->names));
}

static struct shared_listing *take_snapshot(struct fs *fs, const struct caller *caller,
					    const char *token)
{
	struct shared_listing *snapshot = shared_listing_create(0, false);

	if (snapshot && (snapshot->report = report_create(fs, caller, token)))
		snapshot->listing.size = strlen(snapshot->report);
	return snapshot;
}

/* The first page takes a snapshot of the report, and the others come from it. */
void fs_ioctl(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
	      const struct fuse_ioctl_in *in)
{
	const struct report_page *asked = (const void *)(in + 1);
	struct fs *fs = worker->fs;
	struct shared_listing *snapshot = NULL;
	struct directory *directory;
	struct {
		struct fuse_ioctl_out head;
		struct report_page page;
	} out = {};

	if (in->cmd != REPORT_IOCTL || !(in->flags & FUSE_IOCTL_DIR) ||
	    in->in_size != sizeof(*asked)) {
		reply_error(fs->channel, caller, -ENOTTY);
		return;
	}
	directory = directory_of(fs, handle);
	if (directory)
		snapshot = asked->offset ? take(fs, &directory->report)
					 : take_snapshot(fs, caller, asked->text);
	if (!snapshot) {
		reply_error(fs->channel, caller, asked->offset ? -ESTALE : -ENOMEM);
		return;
	}
	out.page.offset = asked->offset;
	if (asked->offset < snapshot->listing.size)
		strncpy(out.page.text, snapshot->report + asked->offset, sizeof(out.page.text) - 1);
	leave(fs, &directory->report, snapshot);
	reply_data(fs->channel, caller, &out, sizeof(out));
}
