/* A proof is HMAC-SHA-256 over a label for the direction, then the transcript. */
#include "proto/auth.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#define LABEL_SIZE 16

static const char labels[][LABEL_SIZE] = {
	[AUTH_CLIENT] = "penstock client",
	[AUTH_SERVER] = "penstock server",
};

bool auth_record(struct auth_transcript *transcript, const void *message, size_t size)
{
	if (size > WIRE_HANDSHAKE_MAX || size > sizeof(transcript->bytes) - transcript->size)
		return false;
	memcpy(transcript->bytes + transcript->size, message, size);
	transcript->size += size;
	return true;
}

bool auth_prove(const struct auth_transcript *transcript, const struct key *key,
		enum auth_role role, struct wire_proof *proof)
{
	uint8_t text[LABEL_SIZE + sizeof(transcript->bytes)];

	memcpy(text, labels[role], LABEL_SIZE);
	memcpy(text + LABEL_SIZE, transcript->bytes, transcript->size);
	*proof = (struct wire_proof){ .verdict = WIRE_ACCEPTED };
	return HMAC(EVP_sha256(), key->bytes, KEY_SIZE, text, LABEL_SIZE + transcript->size,
		    proof->code, NULL);
}

bool auth_verify(const struct auth_transcript *transcript, const struct key *key,
		 enum auth_role role, const struct wire_proof *proof)
{
	struct wire_proof expected;

	return auth_prove(transcript, key, role, &expected) &&
	       !CRYPTO_memcmp(expected.code, proof->code, WIRE_PROOF_SIZE);
}
