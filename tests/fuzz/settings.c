/* The command line of penstockd. */
#include "server/settings.h"

#include "tests/fuzz/fuzz.h"

FUZZ(input)
{
	char *words[40] = { "penstockd" };
	struct failure failure = {};
	struct settings settings;
	int count = 1;

	while (input->left && count < (int)ARRAY_SIZE(words) - 1)
		words[count++] = take_text(input);
	if (settings_from_arguments(&settings, count, words, &failure))
		assert(failure.text[0]);
	else
		assert(settings.port >= 1 && settings.port <= UINT16_MAX &&
		       settings.workers <= WORKERS_MAX);
	settings_destroy(&settings);
	while (--count)
		free(words[count]);
}
