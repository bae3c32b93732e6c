/* The ledger of memory that is lent. */
#include "proto/base/hash.h"
#include "tests/simulation/world.h"

static struct list loans = { &loans, &loans };

static bool clashes(const void *bytes, size_t size, bool read_only)
{
	list_for_each(loan, &loans, struct loan, entry) {
		if (!(read_only && loan->read_only) && loan->bytes < (const char *)bytes + size &&
		    (const char *)bytes < loan->bytes + loan->size)
			return true;
	}
	return false;
}

bool is_on_loan(const void *bytes, size_t size)
{
	return clashes(bytes, size, false);
}

void loan_begin(struct loan *loan, const void *bytes, size_t size, bool read_only)
{
	assert(!clashes(bytes, size, read_only) && "a buffer was lent twice");
	*loan = (struct loan){ .bytes = bytes,
			       .size = size,
			       .read_only = read_only,
			       .checksum = read_only ? crc32c(bytes, size) : 0 };
	list_append(&loans, &loan->entry);
}

void loan_end(struct loan *loan)
{
	if (!loan->bytes)
		return;
	assert((!loan->read_only || crc32c(loan->bytes, loan->size) == loan->checksum) &&
	       "a payload changed while it was being sent");
	list_remove(&loan->entry);
	loan->bytes = NULL;
}
