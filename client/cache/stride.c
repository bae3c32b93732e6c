/* A stride is foretold as far again as it has held, which keeps its error within a page. */
#include "client/cache/stride.h"

#include <stdlib.h>
#include <unistd.h>

#define SLACK (2 * (int64_t)getpagesize())
#define FORETOLD_MAX 64
/* Misses before the first is foretold. */
#define MISSES_TO_PROVE 4

static int64_t place_of(const struct stride *stride, uint64_t index)
{
	return (int64_t)stride->origin + (int64_t)((double)index * stride->distance);
}

static void follow(struct stride *stride, struct span miss, uint64_t limit)
{
	uint64_t index = stride->goal;

	stride->uneven |= place_of(stride, index) != (int64_t)miss.from;
	stride->distance = ((double)miss.from - (double)stride->origin) / (double)index;
	stride->length = MAX(stride->length, miss.to - miss.from);
	stride->next = stride->goal = index + 1;
	if (index + 1 >= MISSES_TO_PROVE)
		stride->goal += MIN(MIN(index, FORETOLD_MAX), limit / stride->length);
}

static bool is_proven(const struct stride *stride)
{
	return stride->goal >= MISSES_TO_PROVE;
}

void strides_observe(struct strides *strides, struct span miss, uint64_t limit)
{
	const unsigned count = ARRAY_SIZE(strides->all);
	uint64_t last = strides->last_miss;
	struct stride *stride;

	strides->last_miss = miss.from;
	for (stride = strides->all; stride < strides->all + count; stride++) {
		if (stride->goal &&
		    llabs(place_of(stride, stride->goal) - (int64_t)miss.from) <= SLACK) {
			follow(stride, miss, limit);
			return;
		}
	}
	/* One that is proven gets a second turn, since its misses are far apart. */
	stride = &strides->all[strides->victim++ % count];
	if (is_proven(stride) && strides->victim % (count + 1))
		stride = &strides->all[strides->victim++ % count];
	*stride = (struct stride){ last, miss.to - miss.from, (double)miss.from - (double)last, 2,
				   2 };
}

static struct stride *first_wanting(struct strides *strides)
{
	for (unsigned i = 0; i < ARRAY_SIZE(strides->all); i++) {
		if (strides->all[i].next < strides->all[i].goal)
			return &strides->all[i];
	}
	return NULL;
}

bool strides_peek(struct strides *strides, uint64_t size, struct span *span)
{
	for (struct stride *stride; (stride = first_wanting(strides));
	     stride->next = stride->goal) {
		int64_t place = place_of(stride, stride->next), slack = stride->uneven ? SLACK : 0;

		if (place < 0 || (uint64_t)place >= size)
			continue;
		span->from = round_down(MAX(place - slack, 0), getpagesize());
		span->to = MIN(round_up(place + stride->length + slack, getpagesize()), size);
		return true;
	}
	return false;
}

void strides_advance(struct strides *strides)
{
	first_wanting(strides)->next++;
}
