/* One bit for each granule: 2 KiB for a file of 1 GiB. */
#include "client/cache/presence.h"

#include <stdlib.h>

#define WORD_SPAN (64 * GRANULE)

void presence_init(struct presence *presence, uint64_t size)
{
	uint64_t *bits = calloc(size / WORD_SPAN + 1, sizeof(*bits));

	*presence = bits ? (struct presence){ bits, size, size } : (struct presence){};
}

void presence_destroy(struct presence *presence)
{
	free(presence->bits);
	*presence = (struct presence){};
}

static uint64_t bit_of(uint64_t offset)
{
	return 1ULL << (offset / GRANULE % 64);
}

bool presence_has(const struct presence *presence, uint64_t offset)
{
	return offset < presence->size && (presence->bits[offset / WORD_SPAN] & bit_of(offset));
}

void presence_add(struct presence *presence, struct span span)
{
	uint64_t end = span.to >= presence->size ? presence->size : round_down(span.to, GRANULE);

	for (uint64_t at = round_up(span.from, GRANULE); at < end; at += GRANULE) {
		if (!presence_has(presence, at))
			presence->absent -= MIN(GRANULE, end - at);
		presence->bits[at / WORD_SPAN] |= bit_of(at);
	}
}

struct span presence_first_gap(const struct presence *presence, struct span span, uint64_t limit)
{
	uint64_t from = span.from, to;

	while (from < span.to && presence_has(presence, from))
		from = round_up(from + 1, ~presence->bits[from / WORD_SPAN] ? GRANULE : WORD_SPAN);
	from = MIN(from, span.to);
	span.to = MIN(span.to, from + limit);
	for (to = from; to < span.to && !presence_has(presence, to);)
		to = round_up(to + 1, GRANULE);
	return (struct span){ from, MIN(to, span.to) };
}
