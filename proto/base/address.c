/* Turns text into addresses and back. */
#include "proto/base/address.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/setting.h"

/* Cuts the brackets and the port off @text in place, and returns the host. */
static char *split_port(char *text, const char **port)
{
	char *colon = strrchr(text, ':'), *bracket = strchr(text, ']');

	if (text[0] == '[' && bracket && (!bracket[1] || bracket + 1 == colon)) {
		*port = bracket[1] ? colon + 1 : NULL;
		*bracket = '\0';
		return text + 1;
	}
	*port = colon && colon == strchr(text, ':') ? colon + 1 : NULL;
	if (*port)
		*colon = '\0';
	return text;
}

int address_resolve(const char *text, uint16_t port, union address *found, unsigned capacity,
		    struct failure *failure)
{
	static const struct setting port_setting = { "port", SETTING_NUMBER, 0, 1, UINT16_MAX };
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *results;
	char copy[NI_MAXHOST], service[8];
	const char *host, *port_text;
	uint64_t number = port;
	unsigned count = 0;
	int error;

	snprintf(copy, sizeof(copy), "%s", text);
	host = split_port(copy, &port_text);
	if (port_text && setting_parse(&port_setting, &number, port_text, failure))
		return fail(failure, -EINVAL, "%s: %s", text, failure->text);
	snprintf(service, sizeof(service), "%u", (uint16_t)number);

	error = getaddrinfo(host, service, &hints, &results);
	if (error)
		return fail(failure, -EHOSTUNREACH,
			    "cannot resolve '%.200s': %s; check the name, or give an address", host,
			    gai_strerror(error));
	for (struct addrinfo *result = results; result && count < capacity;
	     result = result->ai_next) {
		found[count] = (union address){};
		memcpy(&found[count++], result->ai_addr, MIN(result->ai_addrlen, sizeof(*found)));
	}
	freeaddrinfo(results);
	return (int)count;
}

socklen_t address_size(const union address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->ipv4) : sizeof(address->ipv6);
}

uint16_t address_port(const union address *address)
{
	return ntohs(address->any.sa_family == AF_INET ? address->ipv4.sin_port
						       : address->ipv6.sin6_port);
}

bool address_is_wildcard(const union address *address)
{
	return address->any.sa_family == AF_INET6
		       ? IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr)
		       : address->ipv4.sin_addr.s_addr == INADDR_ANY;
}

void address_pack(const union address *address, uint8_t bytes[16])
{
	static const uint8_t mapped[12] = { [10] = 0xff, [11] = 0xff };

	if (address->any.sa_family == AF_INET) {
		memcpy(bytes, mapped, sizeof(mapped));
		memcpy(bytes + sizeof(mapped), &address->ipv4.sin_addr, 4);
	} else {
		memcpy(bytes, &address->ipv6.sin6_addr, 16);
	}
}

union address address_unpack(const uint8_t bytes[16], uint16_t port)
{
	union address address = { .ipv6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) } };

	memcpy(&address.ipv6.sin6_addr, bytes, 16);
	if (IN6_IS_ADDR_V4MAPPED(&address.ipv6.sin6_addr)) {
		address.ipv4 =
			(struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		memcpy(&address.ipv4.sin_addr, bytes + 12, 4);
	}
	return address;
}

bool address_equal(const union address *one, const union address *other)
{
	uint8_t first[16], second[16];

	address_pack(one, first);
	address_pack(other, second);
	return !memcmp(first, second, 16) && address_port(one) == address_port(other);
}

struct address_text address_show_host(const union address *address)
{
	struct address_text shown = { "?" };

	getnameinfo(&address->any, address_size(address), shown.text, sizeof(shown.text), NULL, 0,
		    NI_NUMERICHOST);
	return shown;
}

struct address_text address_show(const union address *address)
{
	struct address_text shown;

	snprintf(shown.text, sizeof(shown.text),
		 address->any.sa_family == AF_INET6 ? "[%.64s]:%u" : "%.64s:%u",
		 address_show_host(address).text, address_port(address));
	return shown;
}
