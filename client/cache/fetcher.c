/*
 * The kernel gives requests to the first worker that sleeps, so one worker may get them all. It
 * hands reads on only while they pile up on its connections, since each may cost a wake-up.
 */
#include "client/cache/fetcher.h"

#define BULK_FETCH (256 * KIB)
#define WORTHWHILE_LEAD 2

static struct fetcher *choose(struct fetcher *own, uint64_t length)
{
	unsigned load = own->load, least = load - MIN(load, WORTHWHILE_LEAD - 1);
	unsigned reach = load >= own->room ? THREADS_MAX : length >= BULK_FETCH ? own->spread : 1;
	struct fetcher *best = own;

	for (struct fetcher *other = own->next; least && --reach && other != own;
	     other = other->next) {
		load = other->load;
		if (load < least) {
			least = load;
			best = other;
		}
	}
	return best;
}

static void arrive(struct task *task)
{
	struct request *request = &container_of(task, struct slot, handover)->request;
	struct fetcher *fetcher = request->context;

	fetcher->arriving--;
	queue_submit(fetcher->queue, request);
}

void fetcher_submit(struct fetcher *fetcher, struct slot *slot)
{
	struct fetcher *carrier = choose(fetcher, slot->request.length);

	carrier->load++;
	slot->request.context = carrier;
	if (carrier == fetcher) {
		queue_submit(fetcher->queue, &slot->request);
		return;
	}
	counter_add(&fetcher->meter.handed_reads, 1);
	carrier->arriving++;
	task_init(&slot->handover, arrive);
	loop_post(carrier->borrower.loop, &slot->handover);
}

void fetcher_unload(struct fetcher *fetcher)
{
	fetcher->load--;
}

void fetcher_take_arrivals(struct fetcher *fetcher)
{
	while (fetcher->arriving)
		loop_turn(fetcher->borrower.loop, 0);
}
