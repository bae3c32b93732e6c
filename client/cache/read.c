/*
 * READ. A read is put together from slots that read-ahead has filled or is filling, and one more
 * for whatever those lack. The worker that lands its last part replies, straight from the slots.
 */
#include <errno.h>

#include "client/fs/file.h"
#include "client/fs/operations.h"
#include "client/fs/resize.h"
#include "client/fuse/worker.h"

#define PARTS_MAX 4

/* From here on a read costs more in copying than in waking up. */
#define BULK_READ (128 * KIB)
/* While a stream's bulk reads wait, the server or the wire sets its speed: spinning is waste. */
#define BULK_WAIT_MEMORY (2 * MILLISECOND)

struct part {
	struct list entry; /* among the slot's waiters */
	struct reading *reading;
	struct slot *slot;
	uint64_t offset, length;
};

struct reading {
	struct file *file;
	struct inode *inode; /* pinned by the request */
	bool direct;
	uint64_t offset, length;
	struct asker asker;
	struct part parts[PARTS_MAX];
	unsigned part_count, awaited;
	struct list entry; /* among those that are ready */

	/* A read that was all there is never pending, and keeps its request here. */
	fuse_req_t request;
	struct pending pending;
	struct claim claim;
};

static void landed(struct request *request);

/* Needs the lock. The range of the slot's request is set. */
static void fetch(struct worker *worker, struct file *file, struct slot *slot)
{
	slot->file = file_hold(file);
	slot->request = (struct request){
		.operation = WIRE_READ,
		.flags = slot->use == SLOT_AHEAD ? WIRE_AHEAD : 0,
		.identity = file->identity,
		.offset = slot->request.offset,
		.length = slot->request.length,
		.buffer = slot->data,
		.region = worker->mount->slots.region,
		.path = file->path,
		.done = landed,
	};
	queue_submit(worker->queue, &slot->request);
}

/* Needs the lock. */
static void add_part(struct reading *reading, struct slot *slot, uint64_t offset, uint64_t length)
{
	struct part *part = &reading->parts[reading->part_count++];

	*part = (struct part){
		.reading = reading, .slot = slot, .offset = offset, .length = length
	};
	slot->references++;
	if (slot->lent) {
		list_append(&slot->waiters, &part->entry);
		reading->awaited++;
	}
}

/* Needs the lock. Fetches exactly the rest of the read, from @offset on. */
static void demand(struct worker *worker, struct reading *reading, struct slot *slot,
		   uint64_t offset)
{
	slot->request.offset = offset;
	slot->request.length = reading->offset + reading->length - offset;
	add_part(reading, slot, offset, slot->request.length);
	fetch(worker, reading->file, slot);
}

/* Needs the lock. */
static void release_parts(struct slots *slots, struct reading *reading)
{
	for (; reading->part_count; reading->part_count--)
		slot_release(slots, reading->parts[reading->part_count - 1].slot);
}

static void destroy(struct reading *reading)
{
	file_release(reading->file);
	free(reading);
}

static void granted(struct claim *claim, struct slot *slot, struct worker *worker)
{
	struct reading *reading = container_of(claim, struct reading, claim);

	if (!slot) {
		pending_end(&worker->mount->watchdog, &reading->pending);
		destroy(reading);
		return;
	}
	slots_lock(&worker->mount->slots);
	demand(worker, reading, slot, reading->offset);
	slots_unlock(&worker->mount->slots);
}

/* Needs the lock. A read waits for a slot holding none, so that waiters cannot block each other. */
static void wait_for_slot(struct slots *slots, struct reading *reading)
{
	reading->claim = (struct claim){ .use = SLOT_DEMANDED,
					 .lane = reading->file->lane,
					 .abandoned = &reading->pending.abandoned,
					 .granted = granted };
	slots_wait(slots, &reading->claim);
}

/*
 * Read-ahead may have failed on bytes that this read does not want, or seen the file cut for a
 * moment.
 */
static bool guess_failed(const struct slot *slot)
{
	return slot->use == SLOT_AHEAD && !slot->lent &&
	       (slot->request.error || slot->request.received < slot->request.length);
}

static void refuse(struct worker *worker, const struct reading *reading, fuse_req_t request,
		   int error)
{
	fuse_reply_err(request, error == -ESTALE || error == -EACCES ? -error : EIO);
	usage_served(worker, reading->file, &reading->asker, error);
}

static void reply(struct worker *worker, const struct reading *reading, fuse_req_t request)
{
	struct iovec vector[PARTS_MAX];
	unsigned count = 0;
	size_t total = 0;
	bool cuts_cache;

	for (; count < reading->part_count; count++) {
		const struct part *part = &reading->parts[count];
		const struct request *fetched = &part->slot->request;
		uint64_t skipped = part->offset - fetched->offset;

		/*
		 * The kernel takes a short reply for the end of the file, so it is all or nothing.
		 */
		if (fetched->error) {
			refuse(worker, reading, request, fetched->error);
			return;
		}
		vector[count] = (struct iovec){ part->slot->data + skipped,
						MIN(part->length, fetched->received - skipped) };
		total += vector[count].iov_len;
	}
	if (reading->direct && reading->file->cached)
		resize_note_direct_read(worker->mount, reading->inode, reading->asker.thread);
	cuts_cache = !reading->direct && total < reading->length;
	if (cuts_cache)
		pthread_mutex_lock(&worker->mount->inodes.lock);
	if (cuts_cache && !resize_admit_cut(reading->inode, &reading->asker, reading->offset,
					    reading->length, reading->offset + total)) {
		refuse(worker, reading, request, -ESTALE);
	} else {
		counter_add(&worker->counters.fuse_read_bytes, total);
		fuse_reply_iov(request, vector, (int)count);
		usage_served(worker, reading->file, &reading->asker, (ssize_t)total);
	}
	if (cuts_cache)
		pthread_mutex_unlock(&worker->mount->inodes.lock);
}

/* All its parts have landed. */
static void finish(struct worker *worker, struct reading *reading)
{
	struct mount *mount = worker->mount;
	bool again = false;

	for (unsigned i = 0; i < reading->part_count; i++)
		again |= guess_failed(reading->parts[i].slot);
	if (!again) {
		fuse_req_t request =
			reading->request ?: pending_end(&mount->watchdog, &reading->pending);

		if (request)
			reply(worker, reading, request);
	}
	slots_lock(&mount->slots);
	release_parts(&mount->slots, reading);
	if (again)
		wait_for_slot(&mount->slots, reading);
	slots_unlock_and_grant(&mount->slots, worker);
	if (!again)
		destroy(reading);
}

static void landed(struct request *request)
{
	struct slot *slot = container_of(request, struct slot, request);
	struct worker *worker = this_worker;
	struct slots *slots = &worker->mount->slots;
	struct file *file = slot->file;
	struct reading *reading;
	struct part *part;
	struct list ready;

	list_init(&ready);
	usage_fetched(worker, file, request);
	slots_lock(slots);
	prefetch_landed(&worker->mount->prefetch, &file->timing, slot);
	slot_returned(slots, slot, worker->loop.now);
	while ((part = list_pop(&slot->waiters, struct part, entry))) {
		if (!--part->reading->awaited)
			list_append(&ready, &part->reading->entry);
	}
	slot_release(slots, slot);
	slots_unlock_and_grant(slots, worker);
	file_release(file);
	while ((reading = list_pop(&ready, struct reading, entry)))
		finish(worker, reading);
}

/* Needs the lock. Gives the read all its parts, or none if there is no slot for the last. */
static bool gather(struct worker *worker, struct reading *reading, struct stream *stream)
{
	struct mount *mount = worker->mount;
	uint64_t at = reading->offset, end = at + reading->length;
	struct slot *slot;

	while (at < end && reading->part_count < PARTS_MAX - 1 &&
	       (slot = prefetch_find(stream, at)) && !guess_failed(slot)) {
		uint64_t length = MIN(end, slot->request.offset + slot->request.length) - at;

		add_part(reading, slot, at, length);
		usage_consumed(worker, reading->file, slot, at + length);
		prefetch_consume(&mount->prefetch, stream, slot, length);
		at += length;
	}
	if (at == end)
		return true;
	slot = slots_take(&mount->slots, SLOT_DEMANDED, reading->file->lane, worker->loop.now);
	if (slot) {
		demand(worker, reading, slot, at);
		return true;
	}
	for (unsigned i = 0; i < reading->part_count; i++) {
		if (reading->parts[i].slot->lent)
			list_remove(&reading->parts[i].entry);
	}
	release_parts(&mount->slots, reading);
	reading->awaited = 0;
	return false;
}

/* Needs the lock. Fills the window of a stream, but not past @end. */
static void fetch_ahead(struct worker *worker, struct file *file, struct reader *reader,
			unsigned index, uint64_t end)
{
	struct slot *slot;

	while ((slot = prefetch_next(&worker->mount->prefetch, reader, index, file->lane, end,
				     worker->loop.now)))
		fetch(worker, file, slot);
}

void file_fetch_start(struct worker *worker, const struct open_file *open)
{
	struct mount *mount = worker->mount;
	struct file *file = open->file;

	slots_lock(&mount->slots);
	/* A loader may open hundreds of files before it reads one. */
	if (!file->page_cache_reader && slots_plentiful(&mount->slots) &&
	    (file->page_cache_reader = prefetch_create_reader(&mount->prefetch, true))) {
		fetch_ahead(worker, file, file->page_cache_reader, 0, open->inode->size);
		prefetch_mark_idle(&mount->prefetch, &file->page_cache_reader->streams[0]);
	}
	slots_unlock(&mount->slots);
}

/* Needs the lock. True if the read can be answered at once. */
static bool start(struct worker *worker, struct reading *reading, struct reader *reader,
		  uint64_t file_size)
{
	struct mount *mount = worker->mount;
	unsigned index =
		prefetch_observe(&mount->prefetch, reader, reading->offset, reading->length);
	bool gathered = gather(worker, reading, &reader->streams[index]);
	bool hit = gathered && !reading->awaited;

	if (!hit) {
		pending_begin(&mount->watchdog, &reading->pending, reading->request,
			      worker->loop.now);
		reading->request = NULL;
	}
	if (!gathered)
		wait_for_slot(&mount->slots, reading);

	if (!hit && reading->length >= BULK_READ && reader->policy.streams[index].window)
		loop_relax(&worker->loop, BULK_WAIT_MEMORY);
	readahead_adapt(&reader->policy, index, reading->length,
			hit ? prefetch_ready_to(&reader->streams[index]) : 0,
			prefetch_limit(&mount->prefetch, &reading->file->timing,
				       reading->file->lane, worker->loop.now));
	/*
	 * What another stream has brought into the page cache, the kernel will not ask for again.
	 */
	if (reader == reading->file->page_cache_reader)
		file_size = MIN(file_size, readahead_frontier(&reader->policy, index));
	fetch_ahead(worker, reading->file, reader, index, file_size);
	return hit;
}

void operation_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	struct open_file *open =
		container_of((struct handle *)(uintptr_t)info->fh, struct open_file, handle);
	/*
	 * The kernel names a lock owner in direct reads only. The page cache is common to all
	 * opens.
	 */
	struct reader **reader =
		info->lock_owner ? &open->direct_reader : &open->file->page_cache_reader;
	struct worker *worker = this_worker;
	uint64_t file_size = open->inode->readable;
	struct reading *reading;
	bool hit;

	counter_add(&worker->counters.fuse_reads, 1);
	if (size >= BULK_READ)
		workers_call_spare(worker->mount);
	if ((uint64_t)offset >= file_size || !size) {
		fuse_reply_buf(request, NULL, 0);
		return;
	}
	reading = calloc(1, sizeof(*reading));
	slots_lock(&worker->mount->slots);
	*reader = *reader
			  ?: prefetch_create_reader(&worker->mount->prefetch,
						    open->presumed && !offset);
	if (!reading || !*reader || size > SLOT_SIZE) {
		slots_unlock(&worker->mount->slots);
		free(reading);
		fuse_reply_err(request, ENOMEM);
		return;
	}
	reading->file = file_hold(open->file);
	reading->inode = open->inode;
	reading->direct = info->lock_owner;
	if (!reading->direct && !open->file->cached)
		open->file->cached = true;
	reading->offset = offset;
	reading->length = MIN(size, file_size - offset);
	reading->request = request;
	reading->asker = usage_asker(worker, request);
	reading->pending.kernel_retries = !info->lock_owner;
	reading->pending.subject = (uintptr_t)open->file;
	hit = start(worker, reading, *reader, file_size);
	slots_unlock(&worker->mount->slots);

	if (hit) {
		counter_add(&worker->counters.read_ahead_hits, 1);
		finish(worker, reading);
	}
}
