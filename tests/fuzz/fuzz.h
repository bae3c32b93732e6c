/* What each fuzz target includes: its entry, and ways to take values from the input. */
#pragma once

#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/macros.h"

struct input {
	const uint8_t *at;
	size_t left;
};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Starts the function that is called with each input. */
#define FUZZ(input)                                                   \
	static void fuzz(struct input *(input));                      \
	int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) \
	{                                                             \
		fuzz(&(struct input){ bytes, size });                 \
		return 0;                                             \
	}                                                             \
	static void fuzz(struct input *(input))

/* Past its end, the input gives zeros. */
static inline void take_bytes(struct input *input, void *bytes, size_t size)
{
	size_t present = MIN(size, input->left);

	memset(bytes, 0, size);
	memcpy(bytes, input->at, present);
	input->at += present;
	input->left -= present;
}

#define take(input, type)                                 \
	({                                                \
		type taken;                               \
		take_bytes(input, &taken, sizeof(taken)); \
		taken;                                    \
	})

static inline unsigned take_below(struct input *input, unsigned limit)
{
	return take(input, uint8_t) % limit;
}

#define take_one_of(input, array) ((array)[take_below(input, ARRAY_SIZE(array))])

/* Two bytes give a number of any magnitude, at or just beside a round one. */
static inline uint64_t take_number(struct input *input)
{
	uint64_t digits = take(input, uint8_t), shape = take(input, uint8_t);

	return (digits << shape % 64) + (shape >> 6 == 1) - (shape >> 6 == 2);
}

/* Up to the next NUL. Free it. */
static inline char *take_text(struct input *input)
{
	size_t length = strnlen((const char *)input->at, input->left);
	char *text = malloc(length + 1);

	take_bytes(input, text, length + 1);
	return text;
}
