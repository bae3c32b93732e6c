/* Addresses from text and back. No test here needs a name server. */
#include "proto/base/address.h"

#include "tests/unit/unit.h"

static struct failure failure;

static union address resolved(const char *text)
{
	union address address;

	assert_int_equal(address_resolve(text, 7440, &address, 1, &failure), 1);
	return address;
}

TEST(every_way_to_write_an_address_is_understood)
{
	static const char *const cases[][2] = {
		{ "127.0.0.1", "127.0.0.1:7440" }, { "127.0.0.1:1", "127.0.0.1:1" },
		{ "::1", "[::1]:7440" },           { "[::1]", "[::1]:7440" },
		{ "[::1]:65535", "[::1]:65535" },  { "::1:80", "[::0.1.0.128]:7440" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		union address address = resolved(cases[i][0]);

		assert_string_equal(address_show(&address).text, cases[i][1]);
	}
}

TEST(a_bad_port_is_named)
{
	static const char *const texts[] = { "127.0.0.1:0", "127.0.0.1:65536",
					     "127.0.0.1:", "[::1]:x" };
	union address address;

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		assert_int_equal(address_resolve(texts[i], 7440, &address, 1, &failure), -EINVAL);
		assert_contains(failure.text, texts[i]);
		assert_contains(failure.text, "port");
	}
}

TEST(ipv4_equals_its_mapped_form_and_nothing_else)
{
	union address plain = resolved("127.0.0.1"), mapped = resolved("::ffff:127.0.0.1");
	union address others[] = { resolved("127.0.0.2"), resolved("127.0.0.1:1"),
				   resolved("::127.0.0.1") };

	assert_true(address_equal(&plain, &mapped));
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		assert_false(address_equal(&plain, &others[i]));
}

PROPERTY(an_address_survives_packing_and_showing, 200)
{
	uint8_t bytes[16] = { [10] = 0xff, [11] = 0xff }, packed[16];
	size_t random_part = chance_one_in(2) ? 4 : 16;
	uint16_t port = chance_between(1, UINT16_MAX);
	union address address, again;

	chance_fill(bytes + 16 - random_part, random_part);
	address = address_unpack(bytes, port);
	assert_int_equal(address.any.sa_family, random_part == 4 ? AF_INET : AF_INET6);
	again = resolved(address_show(&address).text);
	address_pack(&again, packed);
	assert_memory_equal(packed, bytes, 16);
	assert_int_equal(address_port(&again), port);
}
