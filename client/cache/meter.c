/*
 * Reads and their latency are those of the mount's readers. The waits are those of the blocks
 * behind them: at the drive, as the server says; on the network, for the rest of the round trip;
 * and for the reader, from landing until it comes for their last byte.
 */
#include "client/cache/meter.h"

#include "client/fs/file.h"

void usage_destroy(struct usage *usage)
{
	tally_table_destroy(TALLY_TABLE(usage->exports));
	tally_table_destroy(TALLY_TABLE(usage->threads));
	tally_table_destroy(TALLY_TABLE(usage->files));
}

struct asker usage_asker(const struct worker *worker, fuse_req_t request)
{
	const struct fuse_ctx *context = fuse_req_ctx(request);

	return (struct asker){ context->pid, context->uid, worker->loop.now };
}

static struct tally_row *export_row(struct worker *worker, const struct file *file)
{
	struct tally_table table = TALLY_TABLE(worker->usage.exports);

	return tally_find(table, file->lane)
		       ?: tally_claim(table, file->lane, 0, file->path, strcspn(file->path, "/"),
				      worker->loop.now);
}

/* Each user has rows of their own, which the others are not shown. */
static struct tally_row *personal_row(struct tally_table table, uint64_t key, const char *name,
				      uid_t user, uint64_t now)
{
	key = (key ^ (uint64_t)user << 32) | 1;
	return tally_find(table, key) ?: tally_claim(table, key, user, name, strlen(name), now);
}

static uint64_t file_key(const struct file *file)
{
	uint64_t halves[2];

	memcpy(halves, &file->identity, sizeof(halves));
	return halves[0] + 31 * halves[1];
}

void usage_served(struct worker *worker, const struct file *file, const struct asker *asker,
		  ssize_t result)
{
	struct usage *usage = &worker->usage;
	uint64_t now = clock_after(asker->asked_at, worker->loop.now);
	struct outcome outcome = { MAX(result, 0), now - asker->asked_at, result < 0 };
	struct tally_row *rows[] = {
		export_row(worker, file),
		personal_row(TALLY_TABLE(usage->threads), (uint64_t)asker->thread << 1, "",
			     asker->user, now),
		personal_row(TALLY_TABLE(usage->files), file_key(file), file->path, asker->user,
			     now),
	};

	tally_read(&usage->served, &outcome);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		if (rows[i]) {
			counter_set(&rows[i]->used_at, now);
			tally_read(&rows[i]->tally, &outcome);
		}
	}
}

void usage_fetched(struct worker *worker, const struct file *file, const struct request *request)
{
	uint64_t wait = request->finished_at - request->submitted_at;
	struct tally_row *row = export_row(worker, file);

	tally_wait(&worker->usage.served, wait, request->drive_time);
	if (row)
		tally_wait(&row->tally, wait, request->drive_time);
}

void usage_stored(struct worker *worker, const struct file *file, fuse_req_t request,
		  const struct request *fetched)
{
	struct asker asker = usage_asker(worker, request);

	asker.asked_at = fetched->submitted_at;
	usage_fetched(worker, file, fetched);
	usage_served(worker, file, &asker, (ssize_t)fetched->received);
}

void usage_consumed(struct worker *worker, const struct file *file, const struct slot *slot,
		    uint64_t end)
{
	const struct request *request = &slot->request;
	struct tally_row *row;
	uint64_t wait;

	if (slot->lent || end != request->offset + request->length)
		return;
	wait = worker->loop.now - MIN(request->finished_at, worker->loop.now);
	counter_add(&worker->usage.served.reader_wait, wait);
	row = export_row(worker, file);
	if (row)
		counter_add(&row->tally.reader_wait, wait);
}
