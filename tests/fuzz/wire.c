/* Every decoder. What one accepts must encode to the same bytes. */
#include "proto/wire.h"

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/seal.h"

#define STATUS_OFFSET 4

#define check(kind, bytes, size, from)                                                      \
	do {                                                                                \
		static uint8_t again[WIRE_REQUEST_SIZE + WIRE_PATH_MAX];                    \
		struct wire_##kind decoded;                                                 \
		if (wire_decode_##kind(bytes, size, &decoded) >= 0) {                       \
			size_t length = wire_encode_##kind(again, &decoded);                \
			assert(length <= (size));                                           \
			assert(!memcmp(again + (from), (bytes) + (from), length - (from))); \
		}                                                                           \
	} while (0)

FUZZ(input)
{
	size_t size = input->left;
	uint8_t *bytes = malloc(size);

	take_bytes(input, bytes, size);
	check(hello, bytes, size, 0);
	check(challenge, bytes, size, 0);
	check(proof, bytes, size, 0);
	check(entry, bytes, size, 0);
	check(xattr, bytes, size, 0);
	seal(bytes, size);
	check(request, bytes, size, 0);
	check(reply, bytes, size, STATUS_OFFSET + 1); /* an unknown status becomes IO */
	free(bytes);
}
