/*
 * Random numbers that follow from a seed. PENSTOCK_SEED is the first seed (default 1), and
 * PENSTOCK_EFFORT multiplies how many are tried. A test that dies prints its seed.
 */
#pragma once

#include "proto/base/macros.h"

/* Runs @property with each of @count seeds. */
void chance_try(unsigned count, void (*property)(void));

void chance_seed(uint64_t seed);
uint64_t chance_bits(void);
/* Both ends are included. */
uint64_t chance_between(uint64_t low, uint64_t high);
/* Up to @high, with each order of magnitude as likely as any other. */
uint64_t chance_scale(uint64_t high);
bool chance_one_in(uint64_t count);
void chance_fill(void *bytes, size_t size);

/* A bijection that scatters neighbouring values. */
static inline uint64_t scramble(uint64_t value)
{
	value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
	value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
	return value ^ (value >> 31);
}
