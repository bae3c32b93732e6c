/* A counter has one writer at a time and any number of readers, so it needs no locked add. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

typedef _Atomic uint64_t counter;

static inline uint64_t counter_get(const counter *value)
{
	return atomic_load_explicit((counter *)value, memory_order_relaxed);
}

static inline void counter_set(counter *value, uint64_t amount)
{
	atomic_store_explicit(value, amount, memory_order_relaxed);
}

static inline void counter_add(counter *value, uint64_t amount)
{
	counter_set(value, counter_get(value) + amount);
}
