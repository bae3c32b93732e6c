/* The codec. The vectors were worked out from docs/protocol.md, not taken from the encoder. */
#include "proto/wire.h"

#include <openssl/crypto.h>
#include <stdio.h>

#include "proto/base/hash.h"
#include "tests/unit/unit.h"

#define HELLO                                                                              \
	"5053544b01000100101112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f" \
	"404142434445464748494a4b4c4d4e4f101d00016000"
#define CHALLENGE                                                                          \
	"5053544b0100010001000001606162636465666768696a6b6c6d6e6f707172737475767778797a7b" \
	"7c7d7e7f808182838485868788898a8b8c8d8e8f"
#define PROOF "0200000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define REQUEST                                                                            \
	"9567f36903050201a0a1a2a3a4a5a6a7a8a9aaabacadaeaf100000000100000000100000efbeadde" \
	"44332211007f0000612f6263"
#define ATTRIBUTES_BEFORE_FLAGS                                                            \
	"a0a1a2a3a4a5a6a7a8a9aaabacadaeaf887766554433221100000040010000000000a00000000000" \
	"ffffffffffffffff0100000000f15365000000000200000001f1536500000000ffc99a3ba4810000" \
	"03000000e8030000640000000301000007000000"
#define ATTRIBUTES ATTRIBUTES_BEFORE_FLAGS "04000000"
#define ATTRIBUTES_REPLY "7a641e4300010201001000000df0feca0900000000000000" ATTRIBUTES
#define SPACE_REPLY                                                                        \
	"0a743894000207000000000000000000000000000000000001000000000000000200000000000000" \
	"03000000000000000400000000000000050000000000000000100000"
#define ENTRY ATTRIBUTES "02006869"

/* With capabilities. Messages that have a seal are given without it. */
#define WALKING_REQUEST                                    \
	"63010201"                                         \
	"00000000000000000000000000000000"                 \
	"000000000000000000000000000000000000000000000000" \
	"61"
#define RENEW_REQUEST                                      \
	"0c000700"                                         \
	"00000000000000000000000000000000"                 \
	"000000000000000000000000000000000000000000000000" \
	"000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define VOUCHED_ATTRIBUTES                 \
	ATTRIBUTES_BEFORE_FLAGS "34000080" \
				"0807060504030201"
#define VOUCHED_REPLY      \
	"00c10201"         \
	"00100000"         \
	"00000000"         \
	"0900000000000000" \
	"1100000000000000" \
	"2200000000000000" \
	"3300000000000000" VOUCHED_ATTRIBUTES
#define XATTR          \
	"0603000000"   \
	"757365722e61" \
	"780079"

#define STATUS_OFFSET 4

static uint8_t bytes[WIRE_REQUEST_SIZE + WIRE_PATH_MAX + 1];

static size_t load(const char *digits)
{
	size_t size = 0;

	assert_true(OPENSSL_hexstr2buf_ex(bytes, sizeof(bytes), &size, digits, '\0'));
	return size;
}

static void assert_encoded(size_t size, const char *digits)
{
	uint8_t encoded[256];

	assert_in_range(size, 1, sizeof(encoded));
	memcpy(encoded, bytes, size);
	assert_int_equal(size, load(digits));
	assert_memory_equal(encoded, bytes, size);
}

static void count_from(uint8_t first, void *field, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)field)[i] = first + i;
}

static void reseal(size_t size)
{
	uint32_t seal = htole32(crc32c(bytes + sizeof(seal), size - sizeof(seal)));

	memcpy(bytes, &seal, sizeof(seal));
}

static struct wire_attributes example_attributes(void)
{
	struct wire_attributes attributes = {
		.inode = 0x1122334455667788,
		.size = 5 * GIB,
		.blocks = 10 * MIB,
		.accessed = { -1, 1 },
		.modified = { 1700000000, 2 },
		.changed = { 1700000001, 999999999 },
		.mode = S_IFREG | 0644,
		.links = 3,
		.owner = 1000,
		.group = 100,
		.device_major = 259,
		.device_minor = 7,
		.flags = WIRE_SETTLED,
	};

	count_from(0xa0, &attributes.identity, sizeof(attributes.identity));
	return attributes;
}

/* The decoder gives back what the encoder, which the vector has just checked, takes. */
#define assert_codec(kind, value, digits)                                           \
	do {                                                                        \
		struct wire_##kind decoded;                                         \
		uint8_t again[256];                                                 \
		size_t size = wire_encode_##kind(bytes, value);                     \
		assert_encoded(size, digits);                                       \
		assert_true(wire_decode_##kind(bytes, size, &decoded) >= 0);        \
		assert_int_equal(wire_encode_##kind(again, &decoded), size);        \
		assert_memory_equal(again, bytes, size);                            \
		while (size--)                                                      \
			assert_true(wire_decode_##kind(bytes, size, &decoded) < 0); \
	} while (0)

TEST(the_checksum_is_crc32c)
{
	assert_int_equal(crc32c("123456789", 9), 0xe3069283);
}

TEST(handshake_messages_have_their_documented_bytes)
{
	struct wire_hello hello = { 1, 1, .dialled_port = 7440, .window = 256,
				    .traffic_class = 96 };
	struct wire_challenge challenge = { 1, 1, .version = 1, .window = 256 };
	struct wire_proof proof = { WIRE_WRONG_ADDRESS };

	count_from(0x10, hello.nonce, sizeof(hello.nonce));
	count_from(0x40, hello.dialled_host, sizeof(hello.dialled_host));
	count_from(0x60, challenge.nonce, sizeof(challenge.nonce));
	count_from(0x80, &challenge.instance, sizeof(challenge.instance));
	count_from(0, proof.code, sizeof(proof.code));
	assert_codec(hello, &hello, HELLO);
	assert_codec(challenge, &challenge, CHALLENGE);
	assert_codec(proof, &proof, PROOF);
}

TEST(a_request_has_its_documented_bytes)
{
	struct wire_request request = {
		.operation = WIRE_OPEN,
		.flags = WIRE_SAME_FILE | WIRE_CHECKSUM,
		.tag = 0x102,
		.identity = example_attributes().identity,
		.offset = 4 * GIB + 16,
		.length = 4096,
		.remote_key = 0xdeadbeef,
		.remote_address = 0x7f0011223344,
		.path = "a/bc",
		.path_length = 4,
	};

	assert_codec(request, &request, REQUEST);
	assert_int_equal(load(REQUEST), WIRE_REQUEST_SIZE + request.path_length);
}

TEST(replies_and_entries_have_their_documented_bytes)
{
	struct wire_reply file = { 0,
				   WIRE_BODY_ATTRIBUTES,
				   0x102,
				   4096,
				   0xcafef00d,
				   9,
				   .attributes = example_attributes() };
	struct wire_reply space = { 0, WIRE_BODY_SPACE, 7, .space = { 1, 2, 3, 4, 5, 4096 } };
	struct wire_entry entry = { example_attributes(), "hi", 2 };

	assert_codec(reply, &file, ATTRIBUTES_REPLY);
	assert_codec(reply, &space, SPACE_REPLY);
	assert_codec(entry, &entry, ENTRY);
}

TEST(capabilities_follow_the_handshake_messages_of_old)
{
	struct wire_challenge challenge;
	struct wire_hello hello;

	assert_int_equal(wire_decode_hello(bytes, load(HELLO "05000080"), &hello), 0);
	assert_int_equal(hello.capabilities, 0x80000000 | WIRE_CAN_VOUCH | WIRE_CAN_XATTRS);
	assert_encoded(wire_encode_hello(bytes, &hello), HELLO "05000080");
	assert_int_equal(wire_decode_hello(bytes, load(HELLO), &hello), 0);
	assert_int_equal(hello.capabilities, 0);

	assert_int_equal(
		wire_decode_challenge(bytes, load(CHALLENGE "0200000030750000"), &challenge), 0);
	assert_int_equal(challenge.capabilities, WIRE_CAN_HOLD);
	assert_int_equal(challenge.hold_milliseconds, 30000);
	assert_encoded(wire_encode_challenge(bytes, &challenge), CHALLENGE "0200000030750000");
	assert_int_equal(wire_decode_challenge(bytes, load(CHALLENGE), &challenge), 0);
	assert_int_equal(challenge.capabilities | challenge.hold_milliseconds, 0);

	assert_int_equal(wire_decode_challenge(bytes, load(CHALLENGE "02000000"), &challenge),
			 -EPROTO);
	assert_int_equal(
		wire_decode_challenge(bytes, load(CHALLENGE "0200000000000000"), &challenge),
		-EPROTO);
}

/* The digits of @unsealed with their seal in front. */
static const char *with_seal(const char *unsealed)
{
	static char digits[2 * 256];
	uint32_t seal = crc32c(bytes, load(unsealed));

	snprintf(digits, sizeof(digits), "%08x%s", __builtin_bswap32(seal), unsealed);
	return digits;
}

TEST(requests_with_capabilities_have_their_documented_bytes)
{
	struct wire_identity identities[2];
	struct wire_request walking = { WIRE_OPEN, WIRE_SAME_FILE | WIRE_WALK | WIRE_HELD, 0x102,
					.path = "a", .path_length = 1 };
	struct wire_request renew = { WIRE_RENEW, .tag = 7, .identities = identities,
				      .identity_count = 2 };
	const char *digits = with_seal(WALKING_REQUEST);

	assert_codec(request, &walking, digits);
	count_from(0, identities, sizeof(identities));
	digits = with_seal(RENEW_REQUEST);
	assert_codec(request, &renew, digits);

	assert_int_equal(wire_request_needs(&walking), WIRE_CAN_VOUCH | WIRE_CAN_HOLD);
	assert_int_equal(wire_request_needs(&renew), WIRE_CAN_HOLD);
	assert_int_equal(wire_request_needs(&(struct wire_request){ WIRE_XATTRS }),
			 WIRE_CAN_XATTRS);
	assert_int_equal(wire_request_needs(&(struct wire_request){ WIRE_ZEROS }),
			 WIRE_CAN_MEASURE);
	assert_int_equal(wire_request_needs(&(struct wire_request){ WIRE_READ, WIRE_UNSENT }),
			 WIRE_CAN_MEASURE);
	assert_int_equal(wire_request_needs(&(struct wire_request){ WIRE_OPEN, UINT8_MAX }), 0);
}

TEST(replies_with_capabilities_have_their_documented_bytes)
{
	struct wire_entry entry = { example_attributes(), "hi", 2 };
	struct wire_reply reply = { 0,
				    WIRE_BODY_ATTRIBUTES,
				    0x102,
				    4096,
				    .position = 9,
				    .version = 0x11,
				    .path_permissions = 0x22,
				    .path_attributes = 0x33 };
	struct wire_xattr xattr = { "user.a", 6, "x\0y", 3 };
	const char *digits = with_seal(VOUCHED_REPLY);

	entry.attributes.flags |= WIRE_HAS_XATTRS | WIRE_HAS_ACL;
	entry.attributes.permissions = 0x0102030405060708;
	reply.attributes = entry.attributes;
	assert_codec(reply, &reply, digits);
	assert_int_equal(load(digits), WIRE_REPLY_MAX);
	assert_codec(entry, &entry, VOUCHED_ATTRIBUTES "02006869");
	entry.place = 0x0403;
	assert_codec(entry, &entry, VOUCHED_ATTRIBUTES "028068690304000000000000");
	assert_int_equal(wire_encode_entry(bytes, &entry) - entry.name_length + WIRE_NAME_MAX,
			 WIRE_ENTRY_MAX);
	assert_codec(xattr, &xattr, XATTR);
	assert_int_equal(wire_decode_xattr(bytes, load(XATTR XATTR), &xattr),
			 WIRE_XATTR_SIZE + 6 + 3);

	/* Nothing is left over from what the struct held before. */
	assert_int_equal(wire_decode_reply(bytes, load(ATTRIBUTES_REPLY), &reply), 0);
	assert_int_equal(reply.version | reply.path_permissions | reply.path_attributes |
				 reply.attributes.permissions,
			 0);
}

static bool xattr_passes(const char *name, size_t name_length, size_t value_length)
{
	static uint8_t value[WIRE_XATTR_VALUE_MAX + 1], record[2 * WIRE_XATTR_VALUE_MAX];
	struct wire_xattr xattr = { name, name_length, value, value_length };

	return wire_decode_xattr(record, wire_encode_xattr(record, &xattr), &xattr) > 0;
}

TEST(a_server_cannot_pass_on_an_attribute_that_is_not_served)
{
	static const char *const good[] = { "user.a", "trusted.overlay.opaque", WIRE_ACCESS_ACL,
					    WIRE_DEFAULT_ACL };
	static const char *const bad[] = { "",
					   "user.",
					   "users.a",
					   "security.capability",
					   "system.nfs4_acl",
					   "system.posix_acl_access2" };

	for (size_t i = 0; i < ARRAY_SIZE(good); i++)
		assert_true(xattr_passes(good[i], strlen(good[i]), 0));
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(xattr_passes(bad[i], strlen(bad[i]), 0));
	assert_false(xattr_passes("user.a\0b", 8, 0));
	assert_true(xattr_passes("user.a", 6, WIRE_XATTR_VALUE_MAX));
	assert_false(xattr_passes("user.a", 6, WIRE_XATTR_VALUE_MAX + 1));
}

TEST(a_version_covers_the_size_and_two_times_and_nothing_else)
{
	const struct wire_attributes file = example_attributes();
	struct wire_attributes changed[] = { file, file, file, file, file }, same = file;

	changed[0].size++;
	changed[1].modified.seconds++;
	changed[2].modified.nanoseconds++;
	changed[3].changed.seconds++;
	changed[4].changed.nanoseconds--;
	for (size_t i = 0; i < ARRAY_SIZE(changed); i++)
		assert_int_not_equal(wire_version(&changed[i]), wire_version(&file));
	same.accessed.seconds++;
	same.blocks++;
	same.flags = 0;
	assert_int_equal(wire_version(&same), wire_version(&file));
}

TEST(a_fold_depends_on_order_and_is_never_zero)
{
	uint64_t one = wire_fold_permissions(WIRE_FOLD_START, 1);
	uint64_t two = wire_fold_permissions(WIRE_FOLD_START, 2);

	assert_int_not_equal(wire_fold_permissions(one, 2), wire_fold_permissions(two, 1));
	assert_int_not_equal(wire_fold_permissions(one, 1), one);
	assert_int_equal(wire_mix(0, 0), 1); /* the one sum that would give 0 */
}

TEST(operations_and_flags_keep_their_numbers)
{
	static const int operations[] = { WIRE_PING,  WIRE_LOOKUP,   WIRE_OPEN,   WIRE_READ,
					  WIRE_SEEK,  WIRE_READLINK, WIRE_LIST,   WIRE_STATFS,
					  WIRE_STATS, WIRE_FINISH,   WIRE_XATTRS, WIRE_RENEW,
					  WIRE_ZEROS };
	static const int request_flags[] = { WIRE_SAME_FILE, WIRE_SAME_PARENT, WIRE_CHECKSUM,
					     WIRE_AHEAD,     WIRE_HOLE,        WIRE_STREAMS,
					     WIRE_NAMES,     WIRE_WHOLE,       WIRE_WALK,
					     WIRE_HELD,      WIRE_UNSENT };
	static const int attribute_flags[] = { WIRE_DRIVE,     WIRE_STREAM,     WIRE_SETTLED,
					       WIRE_TYPE_ONLY, WIRE_HAS_XATTRS, WIRE_HAS_ACL };

	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		assert_int_equal(operations[i], i + 1);
	for (size_t i = 0; i < ARRAY_SIZE(request_flags); i++)
		assert_int_equal(request_flags[i], 1 << i);
	for (size_t i = 0; i < ARRAY_SIZE(attribute_flags); i++)
		assert_int_equal(attribute_flags[i], 1 << i);
}

static int error_after_travel(int error)
{
	struct wire_reply reply = { .error = -error };

	assert_int_equal(wire_decode_reply(bytes, wire_encode_reply(bytes, &reply), &reply), 0);
	return -reply.error;
}

TEST(errors_travel_as_their_documented_status)
{
	static const int errors[] = { 0,      EIO,   ENOENT,       ENOTDIR,  EISDIR,
				      EACCES, ELOOP, ENAMETOOLONG, EINVAL,   ENXIO,
				      ESTALE, EBUSY, EOPNOTSUPP,   ENOTOPEN, ECURSORLOST };
	struct wire_reply reply = {};
	size_t size = wire_encode_reply(bytes, &reply);

	for (size_t status = 0; status < ARRAY_SIZE(errors); status++) {
		assert_int_equal(error_after_travel(errors[status]), errors[status]);
		assert_int_equal(bytes[STATUS_OFFSET], status);
	}
	assert_int_equal(error_after_travel(EPERM), EACCES);
	assert_int_equal(error_after_travel(EUCLEAN), EIO);

	bytes[STATUS_OFFSET] = 200;
	reseal(size);
	assert_int_equal(wire_decode_reply(bytes, size, &reply), 0);
	assert_int_equal(reply.error, -EIO);
}

TEST(any_flipped_bit_breaks_the_seal)
{
	struct wire_request request;
	struct wire_reply reply;

	for (size_t bit = 0, size = load(REQUEST); bit < 8 * size; bit++, load(REQUEST)) {
		bytes[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(wire_decode_request(bytes, size, &request), -EBADMSG);
	}
	for (size_t bit = 0, size = load(SPACE_REPLY); bit < 8 * size; bit++, load(SPACE_REPLY)) {
		bytes[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(wire_decode_reply(bytes, size, &reply), -EBADMSG);
	}
}

TEST(versions_are_told_even_when_the_rest_is_unknown)
{
	struct wire_challenge challenge;
	struct wire_hello hello;

	assert_int_equal(wire_decode_hello(bytes, load("5053544b64006500"), &hello),
			 -EPROTONOSUPPORT);
	assert_int_equal(wire_decode_challenge(bytes, 8, &challenge), -EPROTONOSUPPORT);
	assert_int_equal(challenge.oldest_version, 100);
	assert_int_equal(challenge.newest_version, 101);
	assert_int_equal(wire_decode_hello("GET / HTTP/1.1\r\n", 16, &hello), -EPROTO);
	assert_int_equal(wire_decode_hello(bytes, load(HELLO "aabbcc"), &hello), 0);
}

static bool request_passes(struct wire_request request)
{
	return !wire_decode_request(bytes, wire_encode_request(bytes, &request), &request);
}

static bool path_passes(const char *path, size_t length)
{
	return request_passes(
		(struct wire_request){ WIRE_LOOKUP, .path = path, .path_length = length });
}

TEST(paths_cannot_leave_or_confuse)
{
	static const char *const good[] = { "", "a", "a/b", "...", "..a/.b", "a b/\n\xff" };
	static const char *const bad[] = { "/",  "/a",   "a/",    "a//b", ".",
					   "..", "a/..", "a/./b", "../a" };
	static char path[WIRE_PATH_MAX + 1];

	for (size_t i = 0; i < ARRAY_SIZE(good); i++)
		assert_true(path_passes(good[i], strlen(good[i])));
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(path_passes(bad[i], strlen(bad[i])));
	assert_false(path_passes("a\0b", 3));

	memset(path, 'a', sizeof(path));
	assert_true(path_passes(path, WIRE_NAME_MAX));
	assert_false(path_passes(path, WIRE_NAME_MAX + 1));
	for (size_t i = 50; i < sizeof(path); i += 100)
		path[i] = '/';
	assert_true(path_passes(path, WIRE_PATH_MAX));
	assert_false(path_passes(path, WIRE_PATH_MAX + 1));
}

TEST(requests_out_of_bounds_are_refused)
{
	static const struct wire_identity many[WIRE_RENEW_MAX + 1];
	static const struct wire_request good[] = {
		{ WIRE_RENEW, .identities = many, .identity_count = WIRE_RENEW_MAX },
		{ WIRE_READ, .offset = MIB, .length = MIB },
		{ WIRE_READ, .offset = MIB - 1, .length = 1 },
		{ WIRE_LIST, .offset = UINT64_MAX, .length = MIB },
	}, bad[] = {
		{ 0 },
		{ WIRE_OPERATION_END },
		{ WIRE_RENEW },
		{ WIRE_RENEW, .identities = many, .identity_count = WIRE_RENEW_MAX + 1 },
		{ WIRE_RENEW, .path = "a", .path_length = 1, .identities = many, .identity_count = 1 },
		{ WIRE_LIST, .length = MIB + 1 },
		{ WIRE_READ, .offset = MIB - 1, .length = 2 },
		{ WIRE_OPEN, .offset = 1, .length = MIB },
		{ WIRE_SEEK, .offset = 1ULL << 63 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(good); i++)
		assert_true(request_passes(good[i]));
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(request_passes(bad[i]));
}

TEST(impossible_replies_and_entries_are_refused)
{
	static const struct wire_reply bad[] = {
		{ .length = MIB + 1 },
		{ .error = -EIO, .length = 1 },
		{ .body = WIRE_BODY_SPACE + 1 },
		{ .body = WIRE_BODY_ATTRIBUTES, .attributes = { .mode = 0644 } },
		{ .body = WIRE_BODY_ATTRIBUTES, .attributes = { .flags = WIRE_TYPE_ONLY } },
		{ .body = WIRE_BODY_ATTRIBUTES,
		  .attributes = { .size = 1ULL << 63, .mode = S_IFREG } },
		{ .body = WIRE_BODY_ATTRIBUTES,
		  .attributes = { .changed = { 0, 1000000000 }, .mode = S_IFREG } },
	};
	static const char *const names[] = { "", ".", "..", "a/b" };
	struct wire_reply reply;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(
			wire_decode_reply(bytes, wire_encode_reply(bytes, &bad[i]), &reply),
			-EPROTO);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct wire_entry entry = { example_attributes(), names[i], strlen(names[i]) };

		assert_int_equal(wire_decode_entry(bytes, wire_encode_entry(bytes, &entry), &entry),
				 -EPROTO);
	}
}
