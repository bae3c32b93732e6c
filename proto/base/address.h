/* IP addresses with a port: parsed, resolved and shown. */
#pragma once

#include <netinet/in.h>

#include "proto/base/log.h"

#define DEFAULT_PORT 7440

/* All zeros is no address. */
union address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

struct address_text {
	char text[INET6_ADDRSTRLEN + 32];
};

/*
 * Resolves HOST, HOST:PORT, [IPv6], [IPv6]:PORT or a bare IPv6 address, with @port where the text
 * has none. Returns how many of up to @capacity addresses it found. May block on DNS.
 */
int address_resolve(const char *text, uint16_t port, union address *found, unsigned capacity,
		    struct failure *failure);

socklen_t address_size(const union address *address);
uint16_t address_port(const union address *address);
/* 0.0.0.0 or ::, which stand for all addresses of their family. */
bool address_is_wildcard(const union address *address);

/* The host as 16 bytes, with IPv4 mapped into IPv6. */
void address_pack(const union address *address, uint8_t bytes[16]);
union address address_unpack(const uint8_t bytes[16], uint16_t port);
bool address_equal(const union address *one, const union address *other);

struct address_text address_show(const union address *address);
struct address_text address_show_host(const union address *address);
