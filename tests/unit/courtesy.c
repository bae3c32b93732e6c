/* Streams beside small reads, on models of drives. The time is the model's own. */
#include "server/io/scheduler.h"

#include "tests/unit/unit.h"

#define DEPTH 64
#define DRIVES_MAX 24
#define WORKERS_MAX 4
#define DURATION (10 * SECOND)

/* Each drive moves its bytes in order of arrival. Any number of reads may wait out the latency. */
struct model {
	unsigned drives;
	uint64_t chunk, block_time, latency;
	bool scattered; /* blocks come from anywhere, not one after the other */
	unsigned more_workers;
};

struct read {
	struct ticket ticket;
	struct scheduler *scheduler;
	uint64_t due_at;
};

struct outcome {
	uint64_t blocks, small_reads;
};

static uint64_t now, idle_at[DRIVES_MAX], stream_offset;

static void start(const struct model *model, struct read *read)
{
	uint64_t size = read->ticket.size, piece = MIN(size, model->chunk), offset = stream_offset;

	if (size < MIB || model->scattered)
		offset = chance_between(0, 1 << 20) * size;
	else
		stream_offset += MIB;
	read->due_at = 0;
	for (uint64_t end = offset + size; offset < end; offset += piece) {
		uint64_t *drive = &idle_at[offset / model->chunk % model->drives];

		*drive = MAX(*drive, now) + model->block_time * piece / MIB;
		read->due_at = MAX(read->due_at, *drive + model->latency);
	}
}

static void ask(const struct model *model, struct read *read)
{
	struct ticket *ticket;

	read->due_at = NEVER;
	assert_int_equal(scheduler_submit(read->scheduler, &read->ticket, now), 0);
	while ((ticket = scheduler_next(read->scheduler, now)))
		start(model, container_of(ticket, struct read, ticket));
}

/* On each worker, one small read and @depth blocks are asked for. Only @strangers get courtesy. */
static struct outcome run(struct model model, unsigned depth, bool strangers)
{
	unsigned workers = 1 + model.more_workers, count = 0;
	struct read reads[WORKERS_MAX * (1 + DEPTH)];
	struct scheduler schedulers[WORKERS_MAX];
	struct account accounts[WORKERS_MAX][2];
	struct outcome outcome = {};

	now = chance_between(0, 100 * SECOND);
	memset(idle_at, 0, sizeof(idle_at));
	for (unsigned worker = 0; worker < workers; worker++) {
		assert_int_equal(scheduler_init(&schedulers[worker], 2 * DEPTH), 0);
		account_init(&accounts[worker][0]);
		account_init(&accounts[worker][1]);
		for (unsigned i = 0; i <= depth; i++) {
			reads[count] = (struct read){
				{ &accounts[worker][i && strangers], 1, i ? MIB : 4 * KIB, i },
				&schedulers[worker],
			};
			ask(&model, &reads[count++]);
		}
	}
	for (uint64_t end = now + DURATION; now < end;) {
		struct read *next = reads;

		for (unsigned i = 1; i < count; i++)
			next = reads[i].due_at < next->due_at ? &reads[i] : next;
		now = next->due_at;
		++*(next->ticket.size == MIB ? &outcome.blocks : &outcome.small_reads);
		scheduler_release(next->scheduler, &next->ticket);
		ask(&model, next);
	}
	while (count--) {
		if (reads[count].ticket.flow)
			scheduler_withdraw(&reads[count].ticket);
	}
	while (workers--)
		scheduler_destroy(&schedulers[workers]);
	return outcome;
}

/* Percentages: the stream's speed, of that without a limit; small reads, of those beside four. */
static void expect(struct model model, unsigned speed_min, unsigned small_reads_min)
{
	struct outcome courteous = run(model, DEPTH, true);
	struct outcome deep = run(model, DEPTH, false), shallow = run(model, 4, false);

	assert_in_range(100 * courteous.blocks / deep.blocks, speed_min, 102);
	assert_in_range(100 * courteous.small_reads / shallow.small_reads, small_reads_min,
			UINT32_MAX);
}

/* An NVMe drive has these proportions at ten times the speed, which would take long to play. */
#define FLASH .block_time = 1500000, .latency = 800000
#define DISK .block_time = 5 * MILLISECOND, .latency = 4 * MILLISECOND

PROPERTY(one_drive_keeps_a_short_queue, 3)
{
	expect((struct model){ 1, MIB, FLASH }, 98, 95);
	expect((struct model){ 1, MIB, DISK }, 98, 90);
}

PROPERTY(also_if_several_workers_share_it, 3)
{
	expect((struct model){ 1, MIB, FLASH, .more_workers = 3 }, 98, 85);
}

PROPERTY(a_raid_is_kept_busy_and_its_queues_short, 1)
{
	for (uint64_t chunk = 64 * KIB; chunk <= MIB; chunk *= 4) {
		expect((struct model){ 8, chunk, FLASH }, 90, 45);
		expect((struct model){ 8, chunk, DISK }, 85, 45);
	}
	expect((struct model){ 8, 512 * KIB, FLASH }, 90, 45);
	expect((struct model){ 8, 512 * KIB, FLASH, .scattered = true }, 70, 20);
	expect((struct model){ DRIVES_MAX, 512 * KIB, FLASH }, 85, 45);
}
