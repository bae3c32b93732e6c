/* Each function is named after the kernel's that it stands for. */
#include "tests/simulation/kernel.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/fuse/channel.h"
#include "tests/simulation/process.h"
#include "tests/support/chance.h"

#define INODES_MAX 4096
#define DELIVERY_TIME (100 * MICROSECOND)

struct dentry {
	struct inode *inode; /* without one, it says until when the name is missing */
	uint64_t valid_until;
	bool in_lookup;
};

struct inode {
	uint64_t node, number, lookups, users;
	uint64_t size, attr_version, valid_until;
	uint32_t mode;
	int64_t mtime;
	struct {
		bool locked, uptodate;
	} pages[MODEL_PAGES];
	char *data;
	struct dentry children[MODEL_NAMES_MAX];
};

struct message {
	struct timer delivery;
	struct fs_worker *worker;
	struct list entry;
	void *reply;
	size_t room;
	ssize_t result;
	bool answered;
	struct fuse_in_header header;
	char body[sizeof(struct fuse_read_in)];
};

struct kernel_counts kernel_counts;

static struct {
	struct fs *fs;
	struct list processing;
	uint64_t unique, attr_version;
	struct inode inodes[INODES_MAX]; /* all that there have been, the root first */
	unsigned inode_count;
	struct dentry directory;
} kernel;

void kernel_begin(struct fs *fs)
{
	memset(&kernel, 0, sizeof(kernel));
	kernel.fs = fs;
	kernel.inodes[kernel.inode_count++] = (struct inode){ ROOT_NODE, .lookups = 1, .users = 1 };
	list_init(&kernel.processing);
}

static unsigned descriptor_of(const struct message *message)
{
	return message->worker - kernel.fs->workers;
}

static void deliver(struct task *task)
{
	struct message *message = container_of(task, struct message, delivery.task);
	bool awaited = list_linked(&message->entry);

	channel_dispatch(message->worker, &message->header,
			 &(struct caller){ message->header.unique, clock_now(),
					   (pid_t)message->header.pid, message->header.uid,
					   descriptor_of(message) });
	if (!awaited)
		free(message);
}

static struct message *queue_request(pid_t thread, unsigned opcode, uint64_t node, const void *body,
				     size_t size)
{
	struct message *message = calloc(1, sizeof(*message));

	message->worker = &kernel.fs->workers[chance_between(0, kernel.fs->worker_count - 1)];
	message->header =
		(struct fuse_in_header){ 0, opcode, kernel.unique += 2, node, .pid = thread };
	memcpy(message->body, body, size);
	list_init(&message->entry);
	task_init(&message->delivery.task, deliver);
	loop_set_timer(&message->worker->loop, &message->delivery,
		       clock_now() + 1 + chance_scale(DELIVERY_TIME));
	return message;
}

static ssize_t simple_request(const struct credentials *who, unsigned opcode, uint64_t node,
			      const void *body, size_t size, void *reply, size_t room)
{
	struct message *message;
	ssize_t result;

	process_may_stall();
	message = queue_request(who->thread, opcode, node, body, size);
	message->reply = reply;
	message->room = room;
	list_append(&kernel.processing, &message->entry);
	process_await(message->answered);
	result = message->result;
	free(message);
	return result;
}

static void queue_forget(uint64_t node, uint64_t lookups)
{
	kernel_counts.forgets++;
	queue_request(0, FUSE_FORGET, node, &lookups, sizeof(lookups));
}

static struct inode *ilookup(uint64_t node)
{
	for (unsigned i = 0; i < kernel.inode_count; i++) {
		if (kernel.inodes[i].node == node && kernel.inodes[i].users)
			return &kernel.inodes[i];
	}
	return NULL;
}

static void shrink_dcache_parent(struct inode *directory);

static void iput(struct inode *inode)
{
	if (--inode->users)
		return;
	shrink_dcache_parent(inode);
	free(inode->data);
	queue_forget(inode->node, inode->lookups);
}

static void lock_page(struct inode *inode, size_t page)
{
	process_await(!inode->pages[page].locked);
	inode->pages[page].locked = true;
}

static void unlock_page(struct inode *inode, size_t page, bool uptodate)
{
	inode->pages[page].locked = false;
	inode->pages[page].uptodate = uptodate;
	processes_wake();
}

static void invalidate_pages(struct inode *inode, uint64_t from)
{
	for (size_t page = from / MODEL_PAGE; page < MODEL_PAGES; page++) {
		if (!inode->pages[page].locked && !inode->pages[page].uptodate)
			continue;
		process_may_stall();
		lock_page(inode, page);
		unlock_page(inode, page, false);
	}
}

/* The page with the new end stays, with zeros behind that end. */
static void truncate_pagecache(struct inode *inode, uint64_t size)
{
	size_t page = size / MODEL_PAGE;

	if (size % MODEL_PAGE) {
		lock_page(inode, page);
		memset(inode->data + size, 0, MODEL_PAGE - size % MODEL_PAGE);
		unlock_page(inode, page, inode->pages[page].uptodate);
	}
	invalidate_pages(inode, round_up(size, MODEL_PAGE));
}

static uint64_t time_from_now(uint64_t seconds, uint32_t nanoseconds)
{
	return clock_now() + seconds * SECOND + nanoseconds;
}

static void change_attributes(struct inode *inode, const struct fuse_attr *attributes,
			      uint64_t valid_until, uint64_t asked_version)
{
	uint64_t old_size = inode->size;

	if (inode->attr_version > asked_version) {
		kernel_counts.voided_replies++;
		return;
	}
	inode->attr_version = ++kernel.attr_version;
	inode->valid_until = valid_until;
	inode->mode = attributes->mode;
	inode->mtime = (int64_t)attributes->mtime;
	inode->size = attributes->size;
	if (!S_ISREG(inode->mode) || old_size == attributes->size)
		return;
	process_may_stall();
	truncate_pagecache(inode, attributes->size);
	invalidate_pages(inode, 0);
}

static void expire(struct inode *inode)
{
	inode->attr_version = ++kernel.attr_version;
	inode->valid_until = 0;
}

static void notify_store_pages(struct inode *inode, uint64_t offset, const char *data, size_t size)
{
	uint64_t end = offset + size;
	bool is_end = end >= inode->size;

	kernel_counts.stores++;
	if (end > inode->size) {
		inode->size = end;
		expire(inode);
	}
	for (uint64_t length; offset < end; offset += length, data += length) {
		size_t page = offset / MODEL_PAGE;
		bool filled;

		length = MIN(end - offset, MODEL_PAGE - offset % MODEL_PAGE);
		filled = !(offset % MODEL_PAGE) && (length == MODEL_PAGE || is_end);
		process_may_stall();
		lock_page(inode, page);
		memcpy(inode->data + offset, data, length);
		if (filled && !inode->pages[page].uptodate)
			memset(inode->data + offset + length, 0, MODEL_PAGE - length);
		unlock_page(inode, page, filled || inode->pages[page].uptodate);
	}
}

static int notify(int code, const struct iovec *parts)
{
	const struct fuse_notify_inval_inode_out *invalidation = parts[0].iov_base;
	const struct fuse_notify_store_out *store = parts[0].iov_base;
	struct inode *inode;

	process_may_stall();
	inode = ilookup(store->nodeid);
	if (!inode)
		return -ENOENT;
	inode->users++;
	if (code == FUSE_NOTIFY_STORE) {
		notify_store_pages(inode, store->offset, parts[1].iov_base, store->size);
	} else if (code == FUSE_NOTIFY_INVAL_ENTRY) {
		struct dentry *dentry = &inode->children[*(char *)parts[1].iov_base - '0'];

		process_await(!dentry->in_lookup);
		inode->valid_until = dentry->valid_until = 0;
	} else {
		expire(inode);
		if (invalidation->off >= 0)
			invalidate_pages(inode, invalidation->off);
	}
	iput(inode);
	process_may_stall();
	return 0;
}

static int dev_write(struct channel *channel, unsigned descriptor, const struct iovec *parts,
		     int count)
{
	const struct fuse_out_header *header = parts[0].iov_base;

	if (!header->unique)
		return notify(header->error, parts + 1);
	list_for_each(message, &kernel.processing, struct message, entry) {
		if (message->header.unique != header->unique)
			continue;
		assert(descriptor == descriptor_of(message));
		for (int i = 1; i < count; message->result += (ssize_t)parts[i++].iov_len) {
			assert(message->result + parts[i].iov_len <= message->room);
			memcpy((char *)message->reply + message->result, parts[i].iov_base,
			       parts[i].iov_len);
		}
		/* Any direct read may be an asynchronous one, whose end is fuse_aio_complete(). */
		if (message->header.opcode == FUSE_READ && !header->error && count > 1 &&
		    ((struct fuse_read_in *)message->body)->read_flags && chance_one_in(2))
			ilookup(message->header.nodeid)->attr_version = ++kernel.attr_version;
		message->result = header->error ?: message->result;
		message->answered = true;
		list_remove(&message->entry);
		processes_wake();
		return 0;
	}
	assert(!"a request was answered twice");
}

struct channel kernel_channel = { dev_write, .descriptors = THREADS_MAX };

static int do_getattr(const struct credentials *who, struct inode *inode)
{
	uint64_t version = kernel.attr_version;
	struct fuse_attr_out out;
	ssize_t result = simple_request(who, FUSE_GETATTR, inode->node, "", 0, &out, sizeof(out));

	if (result < 0)
		return (int)result;
	change_attributes(inode, &out.attr, time_from_now(out.attr_valid, out.attr_valid_nsec),
			  version);
	return 0;
}

static int update_attributes(const struct credentials *who, struct inode *inode)
{
	return clock_now() < inode->valid_until ? 0 : do_getattr(who, inode);
}

static int permission(const struct credentials *who, struct inode *inode, unsigned wanted)
{
	bool refreshed = clock_now() >= inode->valid_until;
	int error = update_attributes(who, inode);

	wanted <<= who->owner ? 6 : 0;
	if (!error && !(inode->mode & wanted) && !refreshed)
		error = do_getattr(who, inode);
	return error ?: inode->mode & wanted ? 0 : -EACCES;
}

static struct inode *iget(const struct fuse_entry_out *entry, uint64_t asked_version)
{
	struct inode *inode = ilookup(entry->nodeid);

	for (unsigned i = 1; i < kernel.inode_count; i++)
		assert((kernel.inodes[i].node != entry->nodeid ||
			kernel.inodes[i].number == entry->attr.ino) &&
		       "a node has come to mean another file");
	if (!inode) {
		assert(kernel.inode_count < INODES_MAX);
		inode = &kernel.inodes[kernel.inode_count++];
		*inode = (struct inode){ entry->nodeid, entry->attr.ino, .size = entry->attr.size,
					 .data = malloc(MODEL_PAGES * MODEL_PAGE) };
	}
	inode->users++;
	inode->lookups++;
	change_attributes(inode, &entry->attr,
			  time_from_now(entry->attr_valid, entry->attr_valid_nsec), asked_version);
	return inode;
}

static void d_invalidate(struct dentry *dentry)
{
	if (dentry->inode)
		iput(dentry->inode);
	dentry->inode = NULL;
	dentry->valid_until = 0;
}

static void shrink_dcache_parent(struct inode *directory)
{
	for (unsigned i = 0; i < MODEL_NAMES_MAX; i++)
		d_invalidate(&directory->children[i]);
}

/* One step of a walk: the dentry cache, fuse_dentry_revalidate() and fuse_lookup(). */
static int walk_component(const struct credentials *who, struct inode *parent,
			  struct dentry *dentry, const char *name, bool second_try,
			  struct inode **found)
{
	ssize_t result = permission(who, parent, S_IXOTH);

	while (!result) {
		struct fuse_entry_out entry;
		struct inode *known;
		uint64_t version;

		process_may_stall();
		process_await(!dentry->in_lookup);
		*found = known = dentry->inode;
		if (known)
			known->users++;
		if (!second_try && clock_now() < dentry->valid_until)
			return known ? 0 : -ENOENT;
		dentry->in_lookup = !known;
		if (!known)
			dentry->valid_until = 0;
		version = kernel.attr_version;
		result = simple_request(who, FUSE_LOOKUP, parent->node, name, strlen(name) + 1,
					&entry, sizeof(entry));
		if (result > 0 && !entry.nodeid) {
			result = -ENOENT;
			if (!known)
				dentry->valid_until =
					time_from_now(entry.entry_valid, entry.entry_valid_nsec);
		}
		if (result > 0 && (!known || known->node == entry.nodeid)) {
			*found = iget(&entry, version);
			if (dentry->inode == known)
				dentry->valid_until =
					time_from_now(entry.entry_valid, entry.entry_valid_nsec);
		}
		if (!known) {
			dentry->inode = *found;
			dentry->in_lookup = false;
			processes_wake();
			if (*found)
				(*found)->users++;
			return *found ? 0 : (int)result ?: -EIO;
		}
		if (result > 0 && known->node == entry.nodeid) {
			iput(known);
			return 0;
		}
		if (result > 0)
			queue_forget(entry.nodeid, 1);
		if (dentry->inode == known)
			d_invalidate(dentry);
		iput(known);
		result = 0;
	}
	return (int)result;
}

static int walk_to_directory(const struct credentials *who, bool second_try, struct inode **found)
{
	return walk_component(who, kernel.inodes, &kernel.directory, MODEL_DIRECTORY, second_try,
			      found);
}

static int walk_to_name(const struct credentials *who, struct inode *directory, unsigned name,
			bool second_try, struct inode **found)
{
	return walk_component(who, directory, &directory->children[name],
			      (char[]){ (char)('0' + name), '\0' }, second_try, found);
}

static int path_lookup(const struct credentials *who, unsigned name, bool follow, bool second_try,
		       struct inode **found)
{
	struct inode *directory;
	int error = walk_to_directory(who, second_try, &directory);

	if (error)
		return error;
	error = walk_to_name(who, directory, name, second_try, found);
	if (!error && follow && S_ISLNK((*found)->mode)) {
		char target;
		ssize_t result =
			simple_request(who, FUSE_READLINK, (*found)->node, "", 0, &target, 1);

		iput(*found);
		error = result < 0 ? (int)result
				   : walk_to_name(who, directory, target - '0', second_try, found);
	}
	iput(directory);
	return error;
}

static int64_t vfs_statx(const struct credentials *who, unsigned name, bool second_try)
{
	struct inode *inode;
	int64_t result = name == MODEL_NAMES_MAX
				 ? walk_to_directory(who, second_try, &inode)
				 : path_lookup(who, name, false, second_try, &inode);

	if (result)
		return result;
	result = update_attributes(who, inode) ?: inode->mtime;
	iput(inode);
	return result;
}

int64_t kernel_lstat(const struct credentials *who, unsigned name)
{
	int64_t result = vfs_statx(who, name, false);

	return result == -ESTALE ? vfs_statx(who, name, true) : result;
}

static void direntplus_link(struct dentry *dentry, const struct fuse_entry_out *entry,
			    uint64_t asked_version)
{
	struct inode *inode = iget(entry, asked_version);

	process_await(!dentry->in_lookup);
	d_invalidate(dentry);
	dentry->inode = inode;
	dentry->valid_until = time_from_now(entry->entry_valid, entry->entry_valid_nsec);
}

/* Takes the listings from all open directories, and from this one what a successor would lack. */
static void drop_listings(uint64_t handle, bool with_local)
{
	struct tables *tables = &kernel.fs->tables;
	size_t limit = tables->kept.limit;
	void **local = handle_local(tables, table_find(&tables->handles, handle));

	kept_set_limit(&tables->kept, 0);
	kept_set_limit(&tables->kept, limit);
	if (with_local) {
		free(*local);
		*local = NULL;
	}
}

/* The caller may have room for few entries, and any request may come again. */
static int readdir_uncached(const struct credentials *who, struct inode *directory, uint64_t handle)
{
	bool troubled = chance_one_in(3);
	uint64_t page[512], offset = 0;
	int names = 0;

	for (;;) {
		struct fuse_read_in in = { handle, offset,
					   troubled ? chance_between(200, 700) : sizeof(page) };
		uint64_t version = kernel.attr_version;
		bool taking = !troubled || !chance_one_in(4);
		ssize_t size;

		if (troubled && chance_one_in(2))
			drop_listings(handle, chance_one_in(2));
		size = simple_request(who, FUSE_READDIRPLUS, directory->node, &in, sizeof(in), page,
				      sizeof(page));
		if (size <= 0)
			return size < 0 ? (int)size : names;
		for (ssize_t at = 0; at < size; taking &= !troubled || !chance_one_in(4)) {
			const struct fuse_direntplus *entry = (void *)((char *)page + at);
			unsigned name = entry->dirent.name[0] - '0';

			at += (ssize_t)FUSE_DIRENTPLUS_SIZE(entry);
			offset = taking ? entry->dirent.off : offset;
			if (entry->dirent.name[0] == '.')
				continue;
			names += taking << name * MODEL_COUNT_BITS;
			if (entry->entry_out.nodeid)
				direntplus_link(&directory->children[name], &entry->entry_out,
						version);
		}
	}
}

static int open_and_list(const struct credentials *who, bool second_try)
{
	struct fuse_open_out out = {};
	struct inode *directory;
	ssize_t result = walk_to_directory(who, second_try, &directory);

	if (result)
		return (int)result;
	result = permission(who, directory, S_IROTH)
			 ?: simple_request(who, FUSE_OPENDIR, directory->node,
					   &(struct fuse_open_in){}, sizeof(struct fuse_open_in),
					   &out, sizeof(out));
	if (result > 0) {
		result = readdir_uncached(who, directory, out.fh);
		simple_request(who, FUSE_RELEASEDIR, directory->node, &out.fh, sizeof(out.fh), NULL,
			       0);
	}
	iput(directory);
	return (int)result;
}

int kernel_list(const struct credentials *who)
{
	int result = open_and_list(who, false);

	return result == -ESTALE ? open_and_list(who, true) : result;
}

static int path_openat(const struct credentials *who, unsigned name, struct inode *bound,
		       bool second_try, struct open_file *file)
{
	struct fuse_open_out out = {};
	struct inode *inode = bound;
	ssize_t result = bound ? 0 : path_lookup(who, name, true, second_try, &inode);

	if (result)
		return (int)result;
	inode->users += bound != NULL;
	result = permission(who, inode, S_IROTH)
			 ?: simple_request(who, FUSE_OPEN, inode->node, &(struct fuse_open_in){},
					   sizeof(struct fuse_open_in), &out, sizeof(out));
	if (result < 0) {
		iput(inode);
		return (int)result;
	}
	*file = (struct open_file){ inode, out.fh, out.open_flags & FOPEN_DIRECT_IO };
	if (out.open_flags & FOPEN_KEEP_CACHE)
		kernel_counts.kept_caches++;
	else
		invalidate_pages(inode, 0);
	return 0;
}

int kernel_open(const struct credentials *who, unsigned name, struct inode *bound,
		struct open_file *file)
{
	int error = path_openat(who, name, bound, false, file);

	kernel_counts.second_tries += error == -ESTALE;
	return error == -ESTALE ? path_openat(who, name, bound, true, file) : error;
}

static ssize_t send_read(const struct credentials *who, const struct open_file *file, char *buffer,
			 size_t length, uint64_t offset, unsigned flags)
{
	struct fuse_read_in in = { file->handle, offset, length, flags };

	return simple_request(who, FUSE_READ, file->inode->node, &in, sizeof(in), buffer, length);
}

/* Reads @first, and up to @most pages in all. */
static int read_pages(const struct credentials *who, const struct open_file *file, size_t first,
		      size_t most)
{
	struct inode *inode = file->inode;
	uint64_t offset = first * MODEL_PAGE, version = kernel.attr_version;
	size_t count = 0;
	ssize_t result;

	do
		inode->pages[first + count++].locked = true;
	while (count < most && (first + count) * MODEL_PAGE < inode->size &&
	       !inode->pages[first + count].locked && !inode->pages[first + count].uptodate);
	result = send_read(who, file, inode->data + offset, count * MODEL_PAGE, offset, 0);
	if (result >= 0 && (size_t)result < count * MODEL_PAGE) {
		memset(inode->data + offset + result, 0, count * MODEL_PAGE - result);
		if (version >= inode->attr_version && offset + result < inode->size) {
			inode->attr_version = ++kernel.attr_version;
			inode->size = offset + result;
		}
	}
	while (count)
		unlock_page(inode, first + --count, result >= 0);
	return (int)MIN(result, 0);
}

ssize_t kernel_read_pages(const struct credentials *who, struct open_file *file, char *buffer,
			  size_t length, uint64_t offset)
{
	struct inode *inode = file->inode;
	size_t done = 0, most = chance_one_in(2) ? 1 : chance_between(1, MODEL_PAGES);

	while (done < length && offset + done < inode->size) {
		uint64_t at = offset + done;
		size_t page = at / MODEL_PAGE, piece = MIN(MIN(length - done, inode->size - at),
							   MODEL_PAGE - at % MODEL_PAGE);
		int error;

		if (inode->pages[page].uptodate) {
			memcpy(buffer + done, inode->data + at, piece);
			done += piece;
			process_may_stall();
		} else if (inode->pages[page].locked) {
			process_park();
		} else if ((error = read_pages(who, file, page, most))) {
			if (most == 1)
				return done ? (ssize_t)done : error;
			most = 1;
		}
	}
	return (ssize_t)done;
}

ssize_t kernel_read(const struct credentials *who, struct open_file *file, char *buffer,
		    size_t length, uint64_t offset)
{
	if (file->direct)
		return send_read(who, file, buffer, length, offset, FUSE_READ_LOCKOWNER);
	return (offset + length > file->inode->size ? update_attributes(who, file->inode) : 0)
		       ?: kernel_read_pages(who, file, buffer, length, offset);
}

void kernel_evict_pages(struct open_file *file)
{
	for (size_t page = 0; page < MODEL_PAGES; page++)
		file->inode->pages[page].uptodate &= file->inode->pages[page].locked;
}

int kernel_fstat(const struct credentials *who, struct open_file *file)
{
	return update_attributes(who, file->inode);
}

void kernel_close(const struct credentials *who, struct open_file *file)
{
	simple_request(who, FUSE_RELEASE, file->inode->node, &file->handle, sizeof(file->handle),
		       NULL, 0);
	iput(file->inode);
}

struct inode *kernel_bind(const struct credentials *who, unsigned name)
{
	struct inode *inode;

	return path_lookup(who, name, true, false, &inode) ? NULL : inode;
}

void kernel_unbind(struct inode *inode)
{
	iput(inode);
}

void kernel_shrink(void)
{
	bool has_children = false;

	for (unsigned i = 0; kernel.directory.inode && i < MODEL_NAMES_MAX; i++) {
		struct dentry *child = &kernel.directory.inode->children[i];

		if (child->inode && child->inode->users == 1)
			d_invalidate(child);
	}
	for (unsigned i = 1; i < kernel.inode_count; i++)
		has_children |=
			kernel.inodes[i].users && &kernel.inodes[i] != kernel.directory.inode;
	if (kernel.directory.inode && kernel.directory.inode->users == 1 && !has_children)
		d_invalidate(&kernel.directory);
}
