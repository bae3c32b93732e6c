/* READ and LSEEK. The cache finds the bytes; here is where a file may end, and what is ESTALE. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/fs/call.h"
#include "client/fs/open.h"
#include "client/fs/operations.h"
#include "client/fs/store.h"

_Static_assert(READ_PARTS_MAX <= REPLY_PARTS_MAX, "a read is one reply");

struct kernel_read {
	struct read read;
	struct waiter waiter;
	struct handle *handle; /* pinned by the request, and with it the node */
	struct node *node;
	uint64_t end; /* up to here, fewer bytes than were asked for mean a cut */
	bool direct;
};

static struct fs_worker *worker_of(struct fetcher *fetcher)
{
	return container_of(fetcher, struct fs_worker, fetcher);
}

static void must_wait(struct read *read, struct fetcher *fetcher)
{
	struct fs_worker *worker = worker_of(fetcher);

	waiter_begin(&worker->fs->watchdog, worker->waiting, &((struct kernel_read *)read)->waiter);
}

static void answer(struct fs_worker *worker, struct kernel_read *asked)
{
	const struct caller *caller = &asked->waiter.caller;
	const struct read *read = &asked->read;
	struct fs *fs = worker->fs;
	int error = read->error;

	/* The kernel takes a short reply for the end of the file, and fills the rest with zeros. */
	if (!error && read->offset + read->received < MIN(read->offset + read->length, asked->end))
		error = -ESTALE;
	open_count_read(worker, caller, asked->handle, read->file,
			error ?: (ssize_t)read->received);
	if (error) {
		reply_error(fs->channel, caller,
			    error == -ESTALE || error == -EACCES ? error : -EIO);
		return;
	}
	if (!asked->direct && read->version != asked->node->pages_version)
		asked->node->pages_version = 0;
	/* It has looked past the end that we knew. A full read leaves the next to look on. */
	if (read->offset + read->length > asked->end && read->received < read->length &&
	    (read->received || read->offset == asked->end)) {
		lock_take(&fs->tables.lock);
		node_note_size(asked->node, read->offset + read->received, caller->arrived_at);
		lock_drop(&fs->tables.lock);
	}
	/* The end of an asynchronous one voids replies as a resize does (fuse_aio_complete()). */
	if (asked->direct && asked->node->confirming_since) {
		lock_take(&fs->tables.lock);
		node_doubt_permissions(asked->node);
		lock_drop(&fs->tables.lock);
	}
	counter_add(&worker->fetcher.meter.fuse_read_bytes, read->received);
	reply_parts(fs->channel, caller, read->data, read->part_count);
}

static void done(struct read *read, struct fetcher *fetcher)
{
	struct kernel_read *asked = (struct kernel_read *)read;

	if (!asked->waiter.list || waiter_end(&asked->waiter))
		answer(worker_of(fetcher), asked);
	read_end(fetcher, read);
	free(asked);
}

/* Past the page cache the kernel does not keep to its size, so we are the ones to look again. */
static bool end_is_trusted(const struct fs *fs, const struct node *node, uint64_t offset,
			   uint64_t now)
{
	return fs->options->immutable || node->drive ||
	       (offset <= node->size && now < node->size_at + fs->options->attr_timeout);
}

void fs_read(struct fs_worker *worker, const struct caller *caller, struct handle *handle,
	     const struct fuse_read_in *in)
{
	struct fs *fs = worker->fs;
	struct node *node = node_find(&fs->tables, handle->node);
	struct cache_file *file = node_local(&fs->tables, node)->open->file;
	bool direct = in->read_flags & FUSE_READ_LOCKOWNER; /* only direct reads name one */
	bool trusted = !direct || end_is_trusted(fs, node, in->offset, caller->arrived_at);
	uint64_t end = direct ? node->size : node->readable;
	uint64_t length = trusted ? MIN(in->size, end - MIN(end, in->offset)) : in->size;
	struct kernel_read *asked;

	counter_add(&worker->fetcher.meter.fuse_reads, 1);
	open_has_returned(node, handle);
	if (!direct && length < in->size && node->cut) {
		reply_error(fs->channel, caller, -ESTALE);
		return;
	}
	asked = length && length <= SLOT_SIZE ? malloc(sizeof(*asked)) : NULL;
	if (!asked) {
		reply_error(fs->channel, caller, length ? -ENOMEM : 0);
		return;
	}
	*asked = (struct kernel_read){
		{ file, in->offset, length, &asked->waiter.abandoned, must_wait, done,
		  direct ? (struct permit){} : store_permit(node) },
		{ *caller, .subject = direct ? 0 : node_number(node) },
		handle,
		node,
		end,
		direct,
	};
	read_start(&worker->fetcher, &asked->read,
		   direct ? (struct reader **)handle_local(&fs->tables, handle)
			  : &file->shared_reader,
		   in->offset > end ? INT64_MAX : end, handle->presumed && !in->offset);
}

static void sought(struct call *call)
{
	struct fuse_lseek_out out = { MIN(call->request.reply.position, INT64_MAX) };

	if (call->request.error)
		call_fail(call, call->request.error);
	else
		call_reply(call, &out, sizeof(out));
}

/* The kernel asks only for SEEK_DATA and SEEK_HOLE. */
void fs_lseek(struct fs_worker *worker, const struct caller *caller, struct node *node,
	      const struct fuse_lseek_in *in)
{
	struct call *call = call_create(worker, caller, sizeof(*call), node, NULL);

	if (call && in->offset > INT64_MAX) {
		call_fail(call, -ENXIO);
	} else if (call) {
		call->request = request_about(node, WIRE_SEEK, call->path);
		call->request.offset = in->offset;
		call->request.flags |= in->whence == SEEK_HOLE ? WIRE_HOLE : 0;
		call_send(call, sought);
	}
}
