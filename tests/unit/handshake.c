/* Key files, and the proofs that are made with them. */
#include <openssl/crypto.h>
#include <unistd.h>

#include "proto/auth.h"
#include "tests/support/scratch.h"
#include "tests/unit/unit.h"

#define HALF "000102030405060708090a0b0c0d0e0f"
#define DIGITS HALF "101112131415161718191A1B1C1D1E1F"

static struct failure failure;

static struct key example_key(void)
{
	struct key key;

	for (unsigned i = 0; i < KEY_SIZE; i++)
		key.bytes[i] = i;
	return key;
}

static struct auth_transcript example_transcript(void)
{
	struct auth_transcript transcript = {};

	assert_true(auth_record(&transcript, "hello", 5));
	assert_true(auth_record(&transcript, "challenge", 9));
	return transcript;
}

/* The codes are those of Python's hmac module. */
TEST(proofs_are_hmac_sha256_of_label_and_transcript)
{
	static const char *const codes[] = {
		[AUTH_CLIENT] = "C81C46FEB85F053F7063E0C7F7A8103F2044F21B52C4F68BFF826D99D11FB561",
		[AUTH_SERVER] = "0AF9FE79BA1B0F4588E5252D9302190B02051CB76E043A3DB89F16A2A7109E3C",
	};
	struct auth_transcript transcript = example_transcript();
	struct key key = example_key();

	for (enum auth_role role = AUTH_CLIENT; role <= AUTH_SERVER; role++) {
		char digits[2 * WIRE_PROOF_SIZE + 1];
		struct wire_proof proof;

		assert_true(auth_prove(&transcript, &key, role, &proof));
		OPENSSL_buf2hexstr_ex(digits, sizeof(digits), NULL, proof.code, WIRE_PROOF_SIZE, 0);
		assert_string_equal(digits, codes[role]);
		assert_true(auth_verify(&transcript, &key, role, &proof));
		assert_false(auth_verify(&transcript, &key, !role, &proof));
	}
}

TEST(every_bit_of_key_transcript_and_code_counts)
{
	struct auth_transcript transcript = example_transcript();
	struct key key = example_key();
	struct wire_proof proof;
	struct {
		uint8_t *bytes;
		size_t size;
	} parts[] = { { key.bytes, KEY_SIZE },
		      { transcript.bytes, transcript.size },
		      { proof.code, WIRE_PROOF_SIZE } };

	assert_true(auth_prove(&transcript, &key, AUTH_CLIENT, &proof));
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		for (size_t bit = 0; bit < 8 * parts[i].size; bit++) {
			parts[i].bytes[bit / 8] ^= 1 << bit % 8;
			assert_false(auth_verify(&transcript, &key, AUTH_CLIENT, &proof));
			parts[i].bytes[bit / 8] ^= 1 << bit % 8;
		}
	}
}

TEST(a_transcript_takes_two_messages_of_bounded_size)
{
	uint8_t message[WIRE_HANDSHAKE_MAX + 1] = {};
	struct auth_transcript transcript = {};

	assert_false(auth_record(&transcript, message, sizeof(message)));
	assert_true(auth_record(&transcript, message, WIRE_HANDSHAKE_MAX));
	assert_true(auth_record(&transcript, message, WIRE_HANDSHAKE_MAX));
	assert_false(auth_record(&transcript, message, 1));
}

static int load_text(struct key *key, const char *text, mode_t mode)
{
	scratch_write("key", text, strlen(text), mode);
	return key_load(key, "key", &failure);
}

TEST(a_key_survives_editors)
{
	static const char *const texts[] = { DIGITS, DIGITS "\n", DIGITS "\r\n\r\n",
					     " \t" DIGITS " ", "\xef\xbb\xbf" DIGITS "\r\n" };
	struct key expected = example_key();

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		struct key key = {};

		assert_int_equal(load_text(&key, texts[i], 0400), 0);
		assert_true(key_equal(&key, &expected));
	}
}

TEST(anything_else_is_no_key)
{
	static const char *const texts[] = { "",
					     "\n",
					     HALF,
					     DIGITS "00",
					     HALF " " HALF,
					     DIGITS "\n" DIGITS,
					     HALF "g00102030405060708090a0b0c0d0e0f" };
	struct key key;

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		assert_int_equal(load_text(&key, texts[i], 0600), -EINVAL);
		assert_contains(failure.text, "penstock keygen");
	}
	assert_false(key_parse(&key,
			       HALF "\0\0"
				    "0102030405060708090a0b0c0d0e0f",
			       64));
	assert_int_equal(key_load(&key, "absent", &failure), -ENOENT);
}

TEST(a_key_that_others_can_read_or_change_is_refused)
{
	static const mode_t modes[] = { 0640, 0604, 0620, 0602 };
	struct key key;

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		assert_int_equal(load_text(&key, DIGITS, modes[i]), -EACCES);
		assert_contains(failure.text, "chmod 600");
	}
}

TEST(fresh_keys_differ_and_are_never_overwritten)
{
	struct key first, second, again;

	scratch_enter();
	umask(0);
	assert_int_equal(key_create("new/folder/first", &failure), 0);
	assert_int_equal(key_create("second", &failure), 0);
	assert_int_equal(key_load(&first, "new/folder/first", &failure), 0);
	assert_int_equal(key_load(&second, "second", &failure), 0);
	assert_false(key_equal(&first, &second));

	assert_int_equal(key_create("second", &failure), -EEXIST);
	assert_int_equal(key_load(&again, "second", &failure), 0);
	assert_true(key_equal(&again, &second));

	assert_int_equal(symlink("elsewhere", "planted"), 0);
	assert_int_equal(key_create("planted", &failure), -EEXIST);
}
