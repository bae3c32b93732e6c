/* A fuzzer cannot guess a checksum, so it gets the right one. */
#pragma once

#include <endian.h>
#include <string.h>

#include "proto/base/hash.h"

static inline void seal(uint8_t *message, size_t size)
{
	uint32_t crc;

	if (size < sizeof(crc))
		return;
	crc = htole32(crc32c(message + sizeof(crc), size - sizeof(crc)));
	memcpy(message, &crc, sizeof(crc));
}
