/* Names and attributes: LOOKUP, FORGET, GETATTR, READLINK and STATFS. */
#include <errno.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include "client/fs/call.h"
#include "client/fs/file.h"
#include "client/fs/operations.h"
#include "proto/base/hash.h"

#define FOR_EVER_IN_SECONDS 1e9
/* cat and Python read in these units, which only a drive past the page cache needs to be large. */
#define STREAMING_IO_SIZE WIRE_BLOCK_SIZE
#define USUAL_IO_SIZE 4096

static double trust_time(const struct mount *mount, uint64_t age)
{
	uint64_t limit = mount->options->attr_timeout;

	return mount->options->immutable ? FOR_EVER_IN_SECONDS
					 : (double)(limit - MIN(limit, age)) / SECOND;
}

static mode_t shown_mode(const struct options *options, mode_t mode)
{
	if (options->mode == SETTING_UNSET || S_ISLNK(mode))
		return mode & (S_IFMT | ALLPERMS);
	/* Whoever may read a directory may enter it. */
	return (mode & S_IFMT) | options->mode | (S_ISDIR(mode) ? (options->mode & 0444) >> 2 : 0);
}

static struct timespec timespec_of(struct wire_time time)
{
	return (struct timespec){ time.seconds, time.nanoseconds };
}

static struct stat stat_of(const struct mount *mount, const struct wire_attributes *attributes)
{
	const struct options *options = mount->options;
	bool drive = attributes->flags & WIRE_DRIVE;

	return (struct stat){
		.st_ino = attributes->inode,
		.st_mode = shown_mode(options, attributes->mode),
		.st_nlink = attributes->links,
		.st_uid = options->uid != SETTING_UNSET ? options->uid
			  : drive                       ? mount->owner
							: attributes->owner,
		.st_gid = options->gid != SETTING_UNSET ? options->gid
			  : drive                       ? mount->group
							: attributes->group,
		.st_rdev = makedev(attributes->device_major, attributes->device_minor),
		.st_size = (off_t)attributes->size,
		.st_blksize = drive && file_bypasses_page_cache(mount, drive) ? STREAMING_IO_SIZE
									      : USUAL_IO_SIZE,
		.st_blocks = (blkcnt_t)attributes->blocks,
		.st_atim = timespec_of(attributes->accessed),
		.st_mtim = timespec_of(attributes->modified),
		.st_ctim = timespec_of(attributes->changed),
	};
}

void entry_fill(struct mount *mount, struct fuse_entry_param *entry, struct inode *parent,
		const char *name, size_t length, const struct wire_attributes *attributes,
		uint64_t age)
{
	*entry = (struct fuse_entry_param){
		.ino = (uintptr_t)inode_link(&mount->inodes, parent, name, length, attributes),
		.attr = stat_of(mount, attributes),
		.attr_timeout = trust_time(mount, age),
		.entry_timeout = trust_time(mount, age),
	};
}

static uint64_t subject_of(const struct inode *parent, const char *name)
{
	return hash64((uintptr_t)parent, name, strlen(name));
}

static void answer_lookup(struct call *call, fuse_req_t request);

static void start_lookup(fuse_req_t request, struct inode *parent, const char *name,
			 enum intent intent)
{
	struct mount *mount = this_worker->mount;
	struct call *call = call_create(request, WIRE_LOOKUP, parent, name, answer_lookup);

	if (!call)
		return;
	call->variant = intent;
	call->pending.kernel_retries = true;
	call->pending.subject = subject_of(parent, name);
	if (intent != INTENT_UNKNOWN) {
		call->request.operation = WIRE_OPEN;
		call->request.flags |= WIRE_WHOLE;
		if (parent->parent || *parent->name) /* not a drive */
			call->request.length = inode_lacks_data(&mount->inodes, parent, name)
						       ? file_first_data_limit(mount)
						       : 0;
	}
	call_start_now(call, request);
}

static void note_lookup(struct mount *mount, struct call *call, pid_t thread,
			const struct inode *found)
{
	bool opened = found && S_ISREG(found->type) && call->variant != INTENT_UNKNOWN &&
		      (call->variant == INTENT_RETRY || intent_confirm(&mount->intents, thread));

	call->references += opened;
	intent_looked_up(&mount->intents, thread, found, opened ? call : NULL);
	if (found && !S_ISDIR(found->type) && call->inode->withheld_from)
		walkers_missed(&mount->walkers, atomic_exchange(&call->inode->withheld_from, 0));
}

static void answer_lookup(struct call *call, fuse_req_t request)
{
	struct mount *mount = this_worker->mount;
	const char *slash = strrchr(call->path, '/'), *name = slash ? slash + 1 : call->path;
	struct fuse_entry_param entry = {};
	int error = -call->request.error;

	/* A file that cannot be opened or read still has a name. */
	if (error && error != ENOENT && error != ESTALE && call->variant != INTENT_UNKNOWN) {
		start_lookup(request, call->inode, name, INTENT_UNKNOWN);
		return;
	}
	if (!error) {
		entry_fill(mount, &entry, call->inode, name, strlen(name),
			   &call->request.reply.attributes, 0);
		error = entry.ino ? 0 : ENOMEM;
		/* If this was no open after all, the next one must not reach OPEN without a lookup.
		 */
		if (call->variant == INTENT_RETRY && S_ISREG(entry.attr.st_mode) &&
		    !mount->options->immutable)
			entry.entry_timeout = 0;
	}
	note_lookup(mount, call, fuse_req_ctx(request)->pid, inode_of(mount, entry.ino));

	if (error == ENOENT && mount->options->immutable)
		fuse_reply_entry(request, &(struct fuse_entry_param){
						  .entry_timeout = FOR_EVER_IN_SECONDS });
	else if (error)
		fuse_reply_err(request, error);
	else if (fuse_reply_entry(request, &entry))
		inode_forget(&mount->inodes, inode_of(mount, entry.ino), 1);
}

void operation_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct mount *mount = this_worker->mount;

	start_lookup(request, inode_of(mount, parent), name,
		     intent_of_lookup(&mount->intents, fuse_req_ctx(request)->pid,
				      subject_of(inode_of(mount, parent), name),
				      this_worker->loop.now));
}

void operation_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
	inode_forget(&this_worker->mount->inodes, inode_of(this_worker->mount, id), lookups);
	fuse_reply_none(request);
}

static void reply_attributes(const struct mount *mount, fuse_req_t request,
			     const struct wire_attributes *attributes)
{
	struct stat status = stat_of(mount, attributes);

	fuse_reply_attr(request, &status, trust_time(mount, 0));
}

/* The root always answers, with what it last knew, or umount and df would hang with the server. */
static void reply_root_attributes(fuse_req_t request)
{
	struct mount *mount = fuse_req_userdata(request);
	struct wire_attributes attributes;

	pthread_mutex_lock(&mount->lock);
	attributes = mount->root_attributes;
	pthread_mutex_unlock(&mount->lock);
	reply_attributes(mount, request, &attributes);
}

static void answer_root_getattr(struct call *call, fuse_req_t request)
{
	struct mount *mount = this_worker->mount;

	pthread_mutex_lock(&mount->lock);
	if (!call->request.error && S_ISDIR(call->request.reply.attributes.mode))
		mount->root_attributes = call->request.reply.attributes;
	pthread_mutex_unlock(&mount->lock);
	reply_root_attributes(request);
}

static void reply_resized(struct mount *mount, struct resize *resize)
{
	file_note_attributes(mount, resize->inode, &resize->attributes);
	reply_attributes(mount, resize->request, &resize->attributes);
}

static void answer_getattr(struct call *call, fuse_req_t request)
{
	struct resize resize = { request, call->inode, call->request.reply.attributes,
				 .answer = reply_resized };
	struct mount *mount = this_worker->mount;
	int error = -call->request.error;

	/*
	 * It has lost its name, but is open here or was found lately. An ESTALE for the check of
	 * permissions would cost an open the first of its two tries.
	 */
	if (error == ESTALE && (file_last_attributes(mount, call->inode, &resize.attributes) ||
				inode_recall(&mount->inodes, call->inode, &resize.attributes)))
		error = 0;
	if (error) {
		fuse_reply_err(request, error);
		return;
	}
	/* This may be the kernel's second look after it refused an open, which a change can cure.
	 */
	if (!inode_has_version(call->inode, &resize.attributes))
		call->inode->outdated = true;
	resize_start(&resize);
}

static void start_with_fallback(struct call *call, fuse_req_t request,
				void (*fall_back)(fuse_req_t request))
{
	if (!call)
		return;
	if (!call->inode->parent && client_state(this_worker->mount->client) == ROUTE_DOWN) {
		fall_back(request);
		call_release(call);
		return;
	}
	call->pending.fall_back = call->inode->parent ? NULL : fall_back;
	call_start(call, request);
}

void operation_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	struct call *call =
		call_create(request, WIRE_LOOKUP, inode_of(this_worker->mount, id), NULL,
			    id == FUSE_ROOT_ID ? answer_root_getattr : answer_getattr);

	start_with_fallback(call, request, reply_root_attributes);
}

static void answer_readlink(struct call *call, fuse_req_t request)
{
	int error = -call->request.error;

	if (error) /* ESTALE makes the kernel look at what the name has become */
		fuse_reply_err(request, error == EINVAL || error == ENOENT || error == ENOTDIR ||
							error == ELOOP
						? ESTALE
						: error);
	else
		fuse_reply_buf(request, call->request.buffer,
			       MIN(call->request.received, PATH_MAX - 1));
}

void operation_readlink(fuse_req_t request, fuse_ino_t id)
{
	struct call *call = call_create(request, WIRE_READLINK, inode_of(this_worker->mount, id),
					NULL, answer_readlink);

	if (!call)
		return;
	call->request.flags = 0; /* a link that was swapped gives its new target at once */
	call->request.length = PATH_MAX;
	call_start(call, request);
}

static void reply_space(fuse_req_t request, const struct wire_space *space)
{
	fuse_reply_statfs(request, &(struct statvfs){
					   .f_bsize = space->block_size ?: USUAL_IO_SIZE,
					   .f_frsize = space->block_size ?: USUAL_IO_SIZE,
					   .f_blocks = space->blocks,
					   .f_bfree = space->free_blocks,
					   .f_bavail = space->available_blocks,
					   .f_files = space->files,
					   .f_ffree = space->free_files,
					   .f_namemax = WIRE_NAME_MAX,
				   });
}

static void reply_root_space(fuse_req_t request)
{
	struct mount *mount = fuse_req_userdata(request);
	struct wire_space space;

	pthread_mutex_lock(&mount->lock);
	space = mount->root_space;
	pthread_mutex_unlock(&mount->lock);
	reply_space(request, &space);
}

static void answer_root_statfs(struct call *call, fuse_req_t request)
{
	struct mount *mount = this_worker->mount;

	pthread_mutex_lock(&mount->lock);
	if (!call->request.error)
		mount->root_space = call->request.reply.space;
	pthread_mutex_unlock(&mount->lock);
	reply_root_space(request);
}

static void answer_statfs(struct call *call, fuse_req_t request)
{
	if (call->request.error)
		fuse_reply_err(request, -call->request.error);
	else
		reply_space(request, &call->request.reply.space);
}

void operation_statfs(fuse_req_t request, fuse_ino_t id)
{
	struct call *call =
		call_create(request, WIRE_STATFS, inode_of(this_worker->mount, id), NULL,
			    id == FUSE_ROOT_ID ? answer_root_statfs : answer_statfs);

	start_with_fallback(call, request, reply_root_space);
}
