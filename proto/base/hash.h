/* Checksums and hashes that need not resist an adversary. */
#pragma once

#include <isa-l/crc.h>
#include <isa-l/crc64.h>
#include <stddef.h>
#include <stdint.h>

static inline uint32_t crc32c(const void *bytes, size_t size)
{
	return ~crc32_iscsi((unsigned char *)bytes, (int)size, ~0U);
}

/* Pass an earlier result as @seed to hash several pieces. The values never change. */
static inline uint64_t hash64(uint64_t seed, const void *bytes, size_t size)
{
	return crc64_ecma_refl(seed, bytes, size);
}
