/* The proofs of the handshake: each end shows that it holds the key, without giving it away. */
#pragma once

#include "proto/key.h"
#include "proto/wire.h"

enum auth_role {
	AUTH_CLIENT,
	AUTH_SERVER
};

/*
 * The hello and the challenge as they were sent. A proof covers both, and with them both nonces,
 * the versions offered and the address that the client dialled.
 */
struct auth_transcript {
	uint8_t bytes[2 * WIRE_HANDSHAKE_MAX];
	size_t size;
};

/* False if the message does not fit, which no honest peer causes. */
bool auth_record(struct auth_transcript *transcript, const void *message, size_t size);

bool auth_prove(const struct auth_transcript *transcript, const struct key *key,
		enum auth_role role, struct wire_proof *proof);
bool auth_verify(const struct auth_transcript *transcript, const struct key *key,
		 enum auth_role role, const struct wire_proof *proof);
