/*
 * Identities: what proves, after a restart of the server or of its machine, that a name still leads
 * to the same drive or file. Where sameness cannot be shown, the identity differs.
 */
#pragma once

#include <sys/stat.h>

#include "proto/wire.h"

/* Facts that go into an identity. */
struct evidence {
	uint8_t bytes[1024];
	size_t size;
	int error; /* a fact may be missing only for want of descriptors or memory */
};

void evidence_add(struct evidence *evidence, const void *bytes, size_t size);
void evidence_add_text(struct evidence *evidence, const char *text);
struct wire_identity evidence_digest(const struct evidence *evidence);

/* A file system, or a subvolume of one. */
struct volume {
	dev_t device;
	uint64_t id;
	bool in_memory;
	bool local;         /* it keeps the attributes of a cached name in memory */
	bool remote_leases; /* a lease takes a server's consent, so a refusal shows no writer */
};

/* Asks for everything that the functions below need. @name may be "" for @directory itself. */
int identity_statx(int directory, const char *name, int flags, struct statx *status);

/* With @quick, -EAGAIN unless the file system is known to answer from memory. */
int identity_of_volume(int fd, const struct statx *status, bool quick, struct volume *volume);
int identity_add_file(struct evidence *evidence, int directory, const char *name,
		      const struct statx *status, const struct volume *volume);
void identity_add_block_device(struct evidence *evidence, dev_t device);
