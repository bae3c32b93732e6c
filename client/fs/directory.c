/*
 * OPENDIR and READDIRPLUS. Each open directory keeps the names that it has fetched, so that its
 * offsets are plain indexes that stay valid, whatever happens to the directory or the server.
 */
#include <errno.h>

#include "client/fs/call.h"
#include "client/fs/operations.h"
#include "client/fs/report.h"
#include "client/remote/listing.h"

/* The first is small, since many a directory is opened only to open something in it. */
#define FIRST_FETCH (64 * KIB)
#define LATER_FETCH (256 * KIB)
#define DOT_ENTRIES 2

struct directory {
	struct handle handle;
	struct listing listing;
	enum listing_detail detail;
	bool begun; /* so that offset 0 means rewinddir() */
	uint64_t opened_at;
	char *report; /* under the mount's lock */
};

static struct directory *directory_of(const struct fuse_file_info *info)
{
	return container_of((struct handle *)(uintptr_t)info->fh, struct directory, handle);
}

static void destroy(struct mount *mount, struct handle *handle)
{
	struct directory *directory = container_of(handle, struct directory, handle);

	listing_reset(&directory->listing);
	free(directory->report);
	free(directory);
}

static struct call *create_fetch(fuse_req_t request, struct inode *inode,
				 const struct fuse_file_info *info, uint64_t cursor,
				 enum listing_detail detail,
				 void (*answer)(struct call *call, fuse_req_t fuse_request))
{
	struct call *call = call_create(request, WIRE_LIST, inode, NULL, answer);

	if (call) {
		call->info = *info;
		call->variant = detail;
		call->request.flags |= detail == DETAIL_NAMES ? WIRE_NAMES : 0;
		call->request.offset = cursor;
		call->request.length = cursor ? LATER_FETCH : FIRST_FETCH;
	}
	return call;
}

/* @first is the call that fetched the first names, or NULL. */
static void grant_open(fuse_req_t request, struct fuse_file_info *info, const struct call *first)
{
	struct directory *directory = calloc(1, sizeof(*directory));
	struct mount *mount = this_worker->mount;
	int error;

	if (!directory) {
		fuse_reply_err(request, ENOMEM);
		return;
	}
	directory->handle.destroy = destroy;
	directory->detail = first ? first->variant : DETAIL_ALL;
	directory->opened_at = first ? first->sent_at : 0;
	handle_add(mount, &directory->handle);
	/* NOLINTNEXTLINE(*NullDereference): a call is never NULL when it is answered */
	info->fh = (uintptr_t)&directory->handle;
	info->cache_readdir = info->keep_cache = mount->options->immutable;
	error = first ? listing_absorb(&directory->listing, &first->request, first->sent_at) : 0;
	if (error)
		fuse_reply_err(request, -error);
	if (error || fuse_reply_open(request, info))
		handle_destroy(mount, &directory->handle);
}

static void answer_opendir(struct call *call, fuse_req_t request)
{
	grant_open(request, &call->info, call);
}

/*
 * Fetching here lets the kernel retry on ESTALE. The root is never stale, and opens offline.
 */
void operation_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	struct mount *mount = this_worker->mount;
	struct call *call;

	/* A refused open may have found a directory at its second try. */
	intent_looked_up(&mount->intents, fuse_req_ctx(request)->pid, NULL, NULL);
	if (id == FUSE_ROOT_ID || mount->options->immutable) {
		grant_open(request, info, NULL);
		return;
	}
	call = create_fetch(
		request, inode_of(mount, id), info, 0,
		walkers_choose(&mount->walkers, fuse_req_ctx(request)->pid, this_worker->loop.now),
		answer_opendir);
	if (call)
		call_start(call, request);
}

static bool gets_attributes(fuse_req_t request, struct inode *inode, struct directory *directory,
			    const struct wire_attributes *attributes, uint64_t age)
{
	struct mount *mount = this_worker->mount;
	pid_t thread = fuse_req_ctx(request)->pid;

	if (directory->detail != DETAIL_ALL && !S_ISDIR(attributes->mode)) {
		inode->withheld_from = thread;
		if (directory->detail == DETAIL_ALL_BUT_ONE) {
			walkers_tested(&mount->walkers, thread);
			directory->detail = DETAIL_ALL;
		}
		return false;
	}
	return !(attributes->flags & WIRE_TYPE_ONLY) &&
	       (age < mount->options->attr_timeout || mount->options->immutable);
}

/* Returns the entry's size, which is more than @room if it does not fit. */
static size_t add_entry(fuse_req_t request, struct inode *inode, struct directory *directory,
			size_t index, char *buffer, size_t room)
{
	struct mount *mount = this_worker->mount;
	const struct inode *dot = index && inode->parent ? inode->parent : inode;
	struct fuse_entry_param entry = { .attr = { .st_ino = dot->number, .st_mode = S_IFDIR } };
	char name[WIRE_NAME_MAX + 1] = { '.', index ? '.' : '\0' };

	if (index >= DOT_ENTRIES) {
		struct wire_entry listed;
		uint64_t fetched_at =
			listing_entry(&directory->listing, index - DOT_ENTRIES, &listed);
		uint64_t age = this_worker->loop.now - MIN(fetched_at, this_worker->loop.now);

		*(char *)mempcpy(name, listed.name, listed.name_length) = '\0';
		entry.attr = (struct stat){ .st_ino = listed.attributes.inode,
					    .st_mode = listed.attributes.mode };
		/* An entry without a node ID gives the name alone. */
		if (fuse_add_direntry_plus(request, NULL, 0, name, NULL, 0) <= room &&
		    gets_attributes(request, inode, directory, &listed.attributes, age))
			entry_fill(mount, &entry, inode, name, listed.name_length,
				   &listed.attributes, age);
	}
	return fuse_add_direntry_plus(request, buffer, room, name, &entry, (off_t)index + 1);
}

static void reply_entries(fuse_req_t request, struct inode *inode, struct directory *directory,
			  size_t size, size_t index)
{
	char *buffer = malloc(size);
	size_t used = 0;

	if (!buffer) {
		fuse_reply_err(request, ENOMEM);
		return;
	}
	for (; index < DOT_ENTRIES + directory->listing.count; index++) {
		size_t added =
			add_entry(request, inode, directory, index, buffer + used, size - used);

		if (added > size - used)
			break;
		used += added;
	}
	fuse_reply_buf(request, buffer, used);
	free(buffer);
}

static void answer_readdir(struct call *call, fuse_req_t request);

static void read_on(fuse_req_t request, struct inode *inode, const struct fuse_file_info *info,
		    size_t size, off_t offset)
{
	struct directory *directory = directory_of(info);
	const struct listing *listing = &directory->listing;
	struct call *call;

	if (listing_suffices(listing, MAX(offset, DOT_ENTRIES) - DOT_ENTRIES)) {
		reply_entries(request, inode, directory, size, offset);
	} else if ((call = create_fetch(request, inode, info, listing->cursor, directory->detail,
					answer_readdir))) {
		call->size = size;
		call->offset = offset;
		call_start(call, request);
	}
}

static void answer_readdir(struct call *call, fuse_req_t request)
{
	int error =
		listing_absorb(&directory_of(&call->info)->listing, &call->request, call->sent_at);

	if (error)
		fuse_reply_err(request, -error);
	else
		read_on(request, call->inode, &call->info, call->size, call->offset);
}

/* The kernel sends one at a time for an open directory, so the listing needs no lock. */
void operation_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
			   struct fuse_file_info *info)
{
	struct directory *directory = directory_of(info);
	uint64_t trusted_until = directory->opened_at + this_worker->mount->options->attr_timeout;

	if (!offset && (directory->begun || this_worker->loop.now > trusted_until))
		listing_reset(&directory->listing);
	directory->begun = true;
	read_on(request, inode_of(this_worker->mount, id), info, size, offset);
}

/* The first page takes a snapshot of the report, and the others come from it. */
void operation_ioctl(fuse_req_t request, fuse_ino_t id, unsigned command, void *argument,
		     struct fuse_file_info *info, unsigned flags, const void *input,
		     size_t input_size, size_t output_size)
{
	struct mount *mount = this_worker->mount;
	struct directory *directory;
	struct report_page page;
	char *fresh;

	if (command != REPORT_IOCTL || !(flags & FUSE_IOCTL_DIR) || input_size != sizeof(page)) {
		fuse_reply_err(request, ENOTTY);
		return;
	}
	directory = directory_of(info);
	page = (struct report_page){ .offset = ((const struct report_page *)input)->offset };
	fresh = page.offset ? NULL : report_create(mount, fuse_req_ctx(request)->uid);

	pthread_mutex_lock(&mount->lock);
	if (!page.offset) {
		free(directory->report);
		directory->report = fresh;
	}
	if (directory->report && page.offset < strlen(directory->report))
		strncpy(page.text, directory->report + page.offset, sizeof(page.text) - 1);
	pthread_mutex_unlock(&mount->lock);
	fuse_reply_ioctl(request, 0, &page, sizeof(page));
}
