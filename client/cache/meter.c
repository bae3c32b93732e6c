/*
 * Reads and their latency are those of the mount's readers. The waits are those of the blocks
 * behind them: at the drive, as the server says; on the network, for the rest of the round trip;
 * and for the reader, from landing until it comes for their last byte.
 */
#include "client/cache/meter.h"

void mount_meter_destroy(struct mount_meter *meter)
{
	tally_table_destroy(TALLY_TABLE(meter->exports));
	tally_table_destroy(TALLY_TABLE(meter->threads));
	tally_table_destroy(TALLY_TABLE(meter->files));
}

static struct tally_row *export_row(struct mount_meter *meter, const struct file_label *file,
				    uint64_t now)
{
	struct tally_table table = TALLY_TABLE(meter->exports);

	return tally_find(table, file->lane)
		       ?: tally_claim(table, file->lane, 0, file->path, strcspn(file->path, "/"),
				      now);
}

/* Each user has rows of their own, which the others are not shown. */
static struct tally_row *personal_row(struct tally_table table, uint64_t key, const char *name,
				      uid_t user, uint64_t now)
{
	key = (key ^ (uint64_t)user << 32) | 1;
	return tally_find(table, key) ?: tally_claim(table, key, user, name, strlen(name), now);
}

static uint64_t file_key(const struct file_label *file)
{
	uint64_t halves[2];

	memcpy(halves, &file->identity, sizeof(halves));
	return halves[0] + 31 * halves[1];
}

void meter_served(struct mount_meter *meter, const struct file_label *file, pid_t thread,
		  uid_t user, const struct outcome *outcome, uint64_t now)
{
	struct tally_row *rows[] = {
		export_row(meter, file, now),
		personal_row(TALLY_TABLE(meter->threads), (uint64_t)thread << 1, "", user, now),
		personal_row(TALLY_TABLE(meter->files), file_key(file), file->path, user, now),
	};

	tally_read(&meter->served, outcome);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		if (rows[i]) {
			counter_set(&rows[i]->used_at, now);
			tally_read(&rows[i]->tally, outcome);
		}
	}
}

void meter_fetched(struct mount_meter *meter, const struct file_label *file,
		   const struct request *request)
{
	uint64_t wait = request->finished_at - request->submitted_at;
	struct tally_row *row = export_row(meter, file, request->finished_at);

	tally_wait(&meter->served, wait, request->drive_time);
	if (row)
		tally_wait(&row->tally, wait, request->drive_time);
}

void meter_consumed(struct mount_meter *meter, const struct file_label *file,
		    const struct request *request, uint64_t now)
{
	uint64_t wait = now - MIN(request->finished_at, now);
	struct tally_row *row = export_row(meter, file, now);

	counter_add(&meter->served.reader_wait, wait);
	if (row)
		counter_add(&row->tally.reader_wait, wait);
}
