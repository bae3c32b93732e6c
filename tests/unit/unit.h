/* What each unit test includes, after the product's headers. Tests run in the order of the file. */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/chance.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

void unit_register(const char *name, CMUnitTestFunction test);

#define TEST(name)                                                   \
	static void name(void **state);                              \
	__attribute__((constructor)) static void name##_enlist(void) \
	{                                                            \
		unit_register(#name, name);                          \
	}                                                            \
	static void name(void **state)

/* A test whose body runs once for each of @seeds. */
#define PROPERTY(name, seeds)                   \
	static void name##_once(void);          \
	TEST(name)                              \
	{                                       \
		chance_try(seeds, name##_once); \
	}                                       \
	static void name##_once(void)

#define assert_contains(text, part)                                  \
	do {                                                         \
		if (!strstr(text, part))                             \
			fail_msg("'%s' lacks '%s'", (text), (part)); \
	} while (0)
