/* HOST:/PATH and rail=, and so addresses. Nothing is dialled, and no name server is asked. */
#include <netdb.h>

#include "client/remote/client.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/replace.h"
#include "tests/support/scratch.h"

ORIGINAL(getaddrinfo);

/* Whatever is not an address is a name of this host. */
REPLACE(int, getaddrinfo, const char *host, const char *service, const struct addrinfo *hints,
	struct addrinfo **results)
{
	struct addrinfo numeric = *hints;

	numeric.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
	if (!original_getaddrinfo(host, service, &numeric, results))
		return 0;
	return strchr(host, '?') ? EAI_NONAME
				 : original_getaddrinfo("127.0.0.1", service, &numeric, results);
}

static void check_route(const struct route *route)
{
	struct failure failure;
	union address again;

	assert(route->remote_count && address_port(route->remote));
	assert(address_resolve(address_show(route->remote).text, 0, &again, 1, &failure) == 1);
	assert(address_equal(&again, route->remote));
}

FUZZ(input)
{
	static bool has_key;
	char *source = take_text(input);
	struct failure failure = {};
	struct options options;
	struct client *client;

	scratch_enter();
	has_key = has_key || !key_create("key", &failure);
	options_init(&options);
	options.key = strdup("key");
	/* NOLINTNEXTLINE(*unix.Malloc): the client takes the options over */
	while (input->left && options.rails.count < SETTING_TEXTS_MAX)
		options.rails.items[options.rails.count++] = take_text(input);

	if (client_create(&client, source, &options, &failure)) {
		assert(failure.text[0]);
	} else {
		assert(!client_check_source(source, &failure));
		assert(!strcmp(source + strlen(source) - strlen(client->path), client->path));
		for (unsigned i = 0; i < client->route_count; i++)
			check_route(&client->routes[i]);
		client_destroy(client);
	}
	free(source);
}
