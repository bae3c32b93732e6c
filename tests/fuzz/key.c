/* The text of a key file. */
#include "proto/key.h"

#include <stdio.h>

#include "tests/fuzz/fuzz.h"

static void check(const char *text, size_t size)
{
	char digits[2 * KEY_SIZE + 1];
	bool found = false;
	struct key key;

	if (!key_parse(&key, text, size))
		return;
	for (size_t i = 0; i < KEY_SIZE; i++)
		sprintf(digits + 2 * i, "%02x", key.bytes[i]);
	for (size_t at = 0; at + strlen(digits) <= size; at++)
		found |= !strncasecmp(text + at, digits, strlen(digits));
	assert(found);
}

FUZZ(input)
{
	char nearly_a_key[] =
		"  0123456789abcdef0123456789ABCDEF0123456789abcdef0123456789ABCDEF\r\n";

	check((const char *)input->at, input->left);
	while (input->left) {
		size_t place = take_below(input, sizeof(nearly_a_key) - 1);

		nearly_a_key[place] = take(input, char);
	}
	check(nearly_a_key, sizeof(nearly_a_key) - 1);
}
