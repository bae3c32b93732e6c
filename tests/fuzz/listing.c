/* The pages of a listing, from a server that may repeat, damage and forget them. */
#include "client/remote/listing.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "tests/fuzz/fuzz.h"

#define PAGE_ENTRIES 8

static size_t take_page(struct input *input, uint8_t *page)
{
	size_t size = 0;

	for (unsigned count = take_below(input, PAGE_ENTRIES); count; count--) {
		char name[3];
		struct wire_entry entry = { { .mode = S_IFREG },
					    name,
					    1 + take_below(input, sizeof(name)) };

		take_bytes(input, name, entry.name_length);
		size += wire_encode_entry(page + size, &entry);
	}
	while (size && take_below(input, 4) == 1) {
		size_t place = take(input, uint16_t) % size;

		page[place] = take(input, uint8_t);
		size -= take_below(input, 2);
	}
	return size;
}

FUZZ(input)
{
	struct listing listing = {};

	while (input->left && !listing.complete) {
		uint8_t page[PAGE_ENTRIES * WIRE_ENTRY_MAX];
		struct request request = { .buffer = page };
		size_t before = listing.count;

		request.reply.position = take(input, uint8_t);
		if (request.reply.position % 4 == 1)
			request.error = -ECURSORLOST;
		else
			request.received = take_page(input, page);
		if (listing_absorb(&listing, &request, 0))
			assert(listing.count == before);
	}
	if (listing_index(&listing))
		abort();
	for (size_t i = 0, found; i < listing.count; i++) {
		char name[WIRE_NAME_MAX + 1] = "";
		struct wire_entry entry;

		listing_entry(&listing, i, &entry);
		assert(wire_name_valid(entry.name, entry.name_length));
		memcpy(name, entry.name, entry.name_length);
		assert(listing_find(&listing, name, &found) == NAME_LISTED);
	}
	listing_reset(&listing);
}
