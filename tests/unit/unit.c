/* Runs the tests that have registered themselves, or those that match the argument, a glob. */
#include "tests/unit/unit.h"

static struct CMUnitTest tests[64];
static size_t count;

void unit_register(const char *name, CMUnitTestFunction test)
{
	if (count == ARRAY_SIZE(tests))
		abort();
	tests[count++] = (struct CMUnitTest){ name, test };
}

int main(int argc, char **argv)
{
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return _cmocka_run_group_tests(argv[0], tests, count, NULL, NULL);
}
