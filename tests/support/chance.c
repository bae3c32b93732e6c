/* SplitMix64, and the loop over seeds. */
#include "tests/support/chance.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint64_t state;
static char last_words[64];

static uint64_t from_environment(const char *name)
{
	return strtoull(getenv(name) ?: "1", NULL, 10);
}

static void tell_seed(void)
{
	if (write(STDERR_FILENO, last_words, strlen(last_words)) > 0)
		last_words[0] = '\0';
}

static void aborted(int number)
{
	tell_seed();
}

void chance_try(unsigned count, void (*property)(void))
{
	uint64_t first = from_environment("PENSTOCK_SEED");
	uint64_t end = first + count * from_environment("PENSTOCK_EFFORT");

	/* cmocka leaves a test that fails by longjmp; assert() and the sanitizers abort. */
	tell_seed();
	atexit(tell_seed);
	signal(SIGABRT, aborted);
	for (uint64_t seed = first; seed < end; seed++) {
		snprintf(last_words, sizeof(last_words), "failed with PENSTOCK_SEED=%" PRIu64 "\n",
			 seed);
		chance_seed(seed);
		property();
	}
	last_words[0] = '\0';
}

void chance_seed(uint64_t seed)
{
	state = scramble(seed);
}

uint64_t chance_bits(void)
{
	return scramble(state += 0x9e3779b97f4a7c15);
}

uint64_t chance_between(uint64_t low, uint64_t high)
{
	return low + chance_bits() % (high - low + 1);
}

uint64_t chance_scale(uint64_t high)
{
	return chance_between(0, high >> chance_between(0, 63 - __builtin_clzll(high | 1)));
}

bool chance_one_in(uint64_t count)
{
	return count && chance_bits() % count == 0;
}

void chance_fill(void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)bytes)[i] = chance_bits();
}
