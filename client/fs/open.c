/* OPEN checks the file's version with the server, and brings a small file along. LSEEK, RELEASE. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "client/fs/call.h"
#include "client/fs/file.h"
#include "client/fs/operations.h"

/* A file up to this size is nearly always read whole. */
#define SMALL_FILE WIRE_BLOCK_SIZE
/*
 * Up to this size, much of a file's time goes by before its reads have proved to be a stream. But
 * loaders treat the files of a directory alike, so after a few we presume that.
 */
#define MEDIUM_FILE (32 * MIB)
#define FILES_TO_PRESUME 3

static pthread_mutex_t *open_lock(struct mount *mount, const struct inode *inode)
{
	return &mount->open_locks[inode->identity.bytes[0] % OPEN_LOCKS];
}

struct file *file_hold(struct file *file)
{
	file->references++;
	return file;
}

void file_release(struct file *file)
{
	if (!--file->references)
		free(file);
}

void file_extend(struct mount *mount, struct inode *inode, uint64_t size)
{
	pthread_mutex_lock(open_lock(mount, inode));
	inode->readable = MAX(inode->readable, size);
	pthread_mutex_unlock(open_lock(mount, inode));
}

void file_note_attributes(struct mount *mount, struct inode *inode,
			  const struct wire_attributes *attributes)
{
	pthread_mutex_lock(open_lock(mount, inode));
	if (inode->file)
		inode->file->attributes = *attributes;
	pthread_mutex_unlock(open_lock(mount, inode));
}

bool file_last_attributes(struct mount *mount, struct inode *inode,
			  struct wire_attributes *attributes)
{
	bool known;

	pthread_mutex_lock(open_lock(mount, inode));
	known = inode->file && inode->file->attributes.mode;
	if (known)
		*attributes = inode->file->attributes;
	pthread_mutex_unlock(open_lock(mount, inode));
	return known;
}

static void forget_reader(struct mount *mount, struct reader **reader)
{
	slots_lock(&mount->slots);
	prefetch_forget(&mount->prefetch, *reader);
	*reader = NULL;
	slots_unlock(&mount->slots);
}

static bool is_medium(const struct inode *inode)
{
	return inode->size > SMALL_FILE && inode->size <= MEDIUM_FILE && !inode->drive &&
	       inode->parent;
}

/* A file that came from the page cache alone has no reader, and shows nothing. */
static void note_habit(struct mount *mount, const struct open_file *open)
{
	const struct inode *inode = open->inode;

	slots_lock(&mount->slots);
	if (open->file->page_cache_reader)
		inode->parent->streamed_files =
			readahead_as_presumed(&open->file->page_cache_reader->policy, inode->size)
				? inode->parent->streamed_files + 1
				: 0;
	slots_unlock(&mount->slots);
}

static void close_file(struct mount *mount, struct handle *handle)
{
	struct open_file *open = container_of(handle, struct open_file, handle);
	bool last;

	pthread_mutex_lock(open_lock(mount, open->inode));
	if (open->proves && !open->inode->outdated)
		open->inode->proven = true;
	last = !--open->file->opens;
	if (last)
		open->inode->file = NULL;
	pthread_mutex_unlock(open_lock(mount, open->inode));

	forget_reader(mount, &open->direct_reader);
	if (last && is_medium(open->inode))
		note_habit(mount, open);
	if (last)
		forget_reader(mount, &open->file->page_cache_reader);
	file_release(open->file);
	inode_forget(&mount->inodes, open->inode, 1);
	free(open);
}

/* Needs the open lock. */
static struct open_file *attach(struct mount *mount, struct inode *inode)
{
	struct open_file *open = calloc(1, sizeof(*open));
	struct file *file =
		inode->file ?: calloc(1, sizeof(*file) + inode_path(inode, NULL, NULL) + 1);

	if (!open || !file) {
		free(open);
		if (!inode->file)
			free(file);
		return NULL;
	}
	if (!inode->file) {
		inode_path(inode, NULL, file->path);
		file->identity = inode->identity;
		file->lane = queue_lane(file->path);
		inode->file = file;
	}
	file->opens++;
	*open = (struct open_file){ .handle.destroy = close_file,
				    .inode = inode,
				    .file = file_hold(file) };
	/* RELEASE and FORGET may reach two workers in either order. */
	inode_hold(&mount->inodes, inode);
	handle_add(mount, &open->handle);
	return open;
}

bool file_bypasses_page_cache(const struct mount *mount, bool drive)
{
	if (mount->options->cache == CACHE_AUTO)
		return drive && mount->maps_direct_io;
	return mount->options->cache == CACHE_NONE;
}

/*
 * Spares the kernel its READs. Storing locks pages, so it must not meet a READ that waits for us:
 * there is none while this is the only open, and the open lock keeps others from being answered.
 */
static bool store_pages(struct mount *mount, struct open_file *open, const struct request *reply)
{
	struct fuse_bufvec pages = FUSE_BUFVEC_INIT(reply->received);

	if (open->file->opens > 1 || !reply->received || reply->received != open->inode->readable)
		return false;
	pages.buf[0].mem = reply->buffer;
	return !fuse_lowlevel_notify_store(mount->session, (uintptr_t)open->inode, 0, &pages, 0);
}

/* @reply is the server's word on this very version. Without one, any thread may call. */
static void grant_open(struct mount *mount, fuse_req_t request, struct inode *inode,
		       struct fuse_file_info *info, const struct request *reply)
{
	struct open_file *open;

	pthread_mutex_lock(open_lock(mount, inode));
	open = attach(mount, inode);
	if (open) {
		bool proven = inode->proven && (reply || mount->options->immutable);

		info->keep_cache = proven || (reply && store_pages(mount, open, reply));
		if (info->keep_cache && !proven)
			usage_stored(this_worker, open->file, request, reply);
		if (!info->keep_cache)
			forget_reader(mount, &open->file->page_cache_reader);
		if (reply)
			open->file->attributes = reply->reply.attributes;
		/* Doubtful pages go only when the opener runs again, so no other open may keep them
		 * yet. */
		open->proves = mount->options->immutable ||
			       (reply && (reply->reply.attributes.flags & WIRE_SETTLED));
		inode->doubtful |= !open->proves;
		if (open->proves && (info->keep_cache || !inode->doubtful))
			inode->proven = true;
	}
	pthread_mutex_unlock(open_lock(mount, inode));
	if (!open) {
		fuse_reply_err(request, ENOMEM);
		return;
	}
	info->fh = (uintptr_t)&open->handle;
	/* With direct_io the pieces of a large O_DIRECT read would come one at a time. */
	info->direct_io =
		file_bypasses_page_cache(mount, inode->drive) && !(info->flags & O_DIRECT);
	open->presumed = is_medium(inode) && inode->parent->streamed_files >= FILES_TO_PRESUME &&
			 !info->direct_io && !(info->flags & O_DIRECT);
	if (open->presumed && !info->keep_cache && reply)
		file_fetch_start(this_worker, open);
	if (fuse_reply_open(request, info))
		handle_destroy(mount, &open->handle);
}

static void grant_resized(struct mount *mount, struct resize *resize)
{
	file_note_attributes(mount, resize->inode, &resize->attributes);
	resize_expire(mount, resize->inode);
	grant_open(mount, resize->request, resize->inode, &resize->info, NULL);
}

static void answer_open(struct call *call, fuse_req_t request)
{
	struct mount *mount = this_worker->mount;
	struct inode *inode = call->inode;
	int error = -call->request.error;

	if (error == EIO && call->request.length) { /* a bad sector must fail only its reads */
		inode->unreadable = true;
		operation_open(request, (uintptr_t)inode, &call->info);
	} else if (error && (error != ESTALE || call->variant == ATTEMPT_SAME_INODE)) {
		fuse_reply_err(request, error);
	} else if (!error && (mount->options->immutable ||
			      inode_has_version(inode, &call->request.reply.attributes))) {
		grant_open(mount, request, inode, &call->info, &call->request);
	} else if (call->variant == ATTEMPT_SAME_INODE) {
		inode->proven = false;
		inode->outdated = true;
		resize_start(&(struct resize){ request, inode, call->request.reply.attributes,
					       grant_resized, call->info });
	} else {
		intent_refused(&mount->intents, fuse_req_ctx(request)->pid, inode);
		fuse_reply_err(request, ESTALE);
	}
}

size_t file_first_data_limit(const struct mount *mount)
{
	return mount->options->cache == CACHE_NONE || !mount->prefetch.window_limit ? 0
										    : SMALL_FILE;
}

static bool wants_first_data(const struct mount *mount, const struct inode *inode, int flags)
{
	return inode->size <= file_first_data_limit(mount) && !inode->proven &&
	       !inode->unreadable && !(flags & O_DIRECT) &&
	       !file_bypasses_page_cache(mount, inode->drive);
}

/* An inode's address may have been reused since the lookup. */
static bool opened_by(const struct call *lookup, const struct inode *inode)
{
	return wire_same_identity(&inode->identity, &lookup->request.reply.attributes.identity) &&
	       (lookup->variant == INTENT_RETRY || !inode->outdated);
}

void operation_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	struct mount *mount = this_worker->mount;
	struct inode *inode = inode_of(mount, id);
	struct call *call, *lookup;
	enum attempt attempt = intent_take(&mount->intents, fuse_req_ctx(request)->pid, inode,
					   &lookup, this_worker->loop.now);

	if ((info->flags & O_ACCMODE) != O_RDONLY) {
		fuse_reply_err(request, EROFS);
	} else if (lookup && opened_by(lookup, inode)) {
		grant_open(mount, request, inode, info, &lookup->request);
	} else if (mount->options->immutable && inode->proven) {
		grant_open(mount, request, inode, info, NULL);
	} else if ((call = call_create(request, WIRE_OPEN, inode, NULL, answer_open))) {
		call->info = *info;
		call->variant = attempt;
		call->request.length =
			wants_first_data(mount, inode, info->flags) ? inode->size : 0;
		call_start_now(call, request);
	}
	if (lookup)
		call_release(lookup);
}

static void answer_lseek(struct call *call, fuse_req_t request)
{
	if (call->request.error)
		fuse_reply_err(request, -call->request.error);
	else
		fuse_reply_lseek(request, (off_t)MIN(call->request.reply.position, INT64_MAX));
}

/* The kernel asks only for SEEK_DATA and SEEK_HOLE. */
void operation_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
		     struct fuse_file_info *info)
{
	struct call *call;

	if (offset < 0) {
		fuse_reply_err(request, ENXIO);
	} else if ((call = call_create(request, WIRE_SEEK, inode_of(this_worker->mount, id), NULL,
				       answer_lseek))) {
		call->request.offset = offset;
		call->request.flags |= whence == SEEK_HOLE ? WIRE_HOLE : 0;
		call_start(call, request);
	}
}

void operation_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	handle_destroy(this_worker->mount, (struct handle *)(uintptr_t)info->fh);
	fuse_reply_err(request, 0);
}
