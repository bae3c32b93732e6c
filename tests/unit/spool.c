/* The log's queue, behind a reader that stops and goes on. */
#include "proto/base/spool.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/unit.h"

#define LINES 10000

static pthread_mutex_t reader = PTHREAD_MUTEX_INITIALIZER;
static unsigned long printed, left_out, misplaced;

static void print(const char *line)
{
	const char *count = strrchr(line, ':');

	pthread_mutex_lock(&reader);
	if (count)
		left_out += strtoul(count + 1, NULL, 10);
	else
		misplaced += strtoul(line, NULL, 10) != left_out + printed++;
	pthread_mutex_unlock(&reader);
}

/* Of many lengths, so that a short one would fit where a longer one was dropped. */
static void add(unsigned number)
{
	char line[SPOOL_LINE_MAX];

	snprintf(line, sizeof(line), "%*u", (int)(number * 37 % 500), number);
	spool_add(line);
}

TEST(each_line_is_printed_or_counted_in_its_place)
{
	assert_int_equal(spool_start(print), 0);
	pthread_mutex_lock(&reader);
	for (unsigned number = 0; number < LINES; number++)
		add(number);
	pthread_mutex_unlock(&reader);
	spool_flush();
	assert_true(printed && left_out);
	assert_int_equal(printed + left_out, LINES);

	add(LINES);
	spool_flush();
	assert_int_equal(printed + left_out, LINES + 1);
	assert_int_equal(misplaced, 0);
}
