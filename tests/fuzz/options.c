/* A list of -o options. */
#include "client/remote/options.h"

#include "tests/fuzz/fuzz.h"

FUZZ(input)
{
	struct failure failure = {};
	char *list = take_text(input);
	struct options options;

	options_init(&options);
	if (options_parse(&options, list, &failure)) {
		assert(failure.text[0]);
	} else {
		assert(options.depth >= 1 && options.depth <= DEPTH_MAX);
		assert(options.port >= 1 && options.port <= UINT16_MAX);
		assert(options.memory >= 2 * MIB && options.cache <= CACHE_ALWAYS);
	}
	options_destroy(&options);
	free(list);
}
