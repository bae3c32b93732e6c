/*
 * The messages of the protocol and their codec; docs/protocol.md is the specification. No I/O.
 *
 * Decoders check everything that can be checked without context, so their callers may trust sizes,
 * ranges, paths and names. Decoded text points into the input and is not terminated.
 *
 * A field that belongs to a capability is 0 without it, and then takes no room in the message.
 */
#pragma once

#include <endian.h>
#include <string.h>

#include "proto/base/macros.h"

#define WIRE_VERSION_OLDEST 1
#define WIRE_VERSION_NEWEST 1

/* No read crosses a multiple of this in its file, and no reply brings more. */
#define WIRE_BLOCK_SIZE MIB
#define WIRE_PATH_MAX 16000
#define WIRE_NAME_MAX 255
#define WIRE_REQUEST_SIZE 48 /* without the path */
#define WIRE_REPLY_MAX 160
#define WIRE_HANDSHAKE_MAX 96
#define WIRE_ENTRY_MAX (122 + WIRE_NAME_MAX)
#define WIRE_PLACE_MIN 3                    /* which leaves a mount the offsets of "." and ".." */
#define WIRE_CURSOR_BIT (UINT64_C(1) << 63) /* in no place */
#define WIRE_NONCE_SIZE 32
#define WIRE_PROOF_SIZE 32
#define WIRE_RENEW_MAX 64
#define WIRE_XATTR_SIZE 5 /* without the name and the value */
#define WIRE_XATTR_VALUE_MAX (64 * KIB)
#define WIRE_ACCESS_ACL "system.posix_acl_access"
#define WIRE_DEFAULT_ACL "system.posix_acl_default"
#define WIRE_FOLD_START UINT64_C(1)

enum wire_capability {
	WIRE_CAN_VOUCH = 1 << 0,   /* permissions, version, WIRE_WALK */
	WIRE_CAN_HOLD = 1 << 1,    /* WIRE_HELD, WIRE_RENEW */
	WIRE_CAN_XATTRS = 1 << 2,  /* WIRE_XATTRS, WIRE_HAS_*, and modes that no ACL has narrowed */
	WIRE_CAN_MEASURE = 1 << 3, /* WIRE_ZEROS, WIRE_UNSENT */
	WIRE_CAN_KEEP = 1 << 4,    /* path_attributes, the version of a listing, WIRE_LOCAL */
	WIRE_CAN_RESUME = 1 << 5,  /* WIRE_PLACES */
};
#define WIRE_CAPABILITIES                                                                      \
	(WIRE_CAN_VOUCH | WIRE_CAN_HOLD | WIRE_CAN_XATTRS | WIRE_CAN_MEASURE | WIRE_CAN_KEEP | \
	 WIRE_CAN_RESUME)

enum wire_operation {
	WIRE_PING = 1,
	WIRE_LOOKUP,
	WIRE_OPEN,
	WIRE_READ,
	WIRE_SEEK,
	WIRE_READLINK,
	WIRE_LIST,
	WIRE_STATFS,
	WIRE_STATS,
	WIRE_FINISH,
	WIRE_XATTRS,
	WIRE_RENEW,
	WIRE_ZEROS,
	WIRE_OPERATION_END,
};

enum wire_request_flag {
	WIRE_SAME_FILE = 1 << 0,   /* the path must lead to the identity */
	WIRE_SAME_PARENT = 1 << 1, /* the path's parent must */
	WIRE_CHECKSUM = 1 << 2,
	WIRE_AHEAD = 1 << 3,   /* nobody waits for this read yet */
	WIRE_HOLE = 1 << 4,    /* SEEK looks for a hole, not for data */
	WIRE_LOCAL = 1 << 4,   /* LIST only what has a version, and touch nothing mounted in it */
	WIRE_STREAMS = 1 << 5, /* the sender can read streams, so show them */
	WIRE_NAMES = 1 << 6,   /* LIST need describe only directories */
	WIRE_WHOLE = 1 << 7,   /* OPEN takes any type, and brings all of a file or nothing */
	WIRE_PLACES = 1 << 7,  /* LIST gives each name a place, and may start after one */
	WIRE_WALK = 1 << 8,    /* fill in the reply's path_permissions and path_attributes */
	/*
	 * With WIRE_SAME_FILE: a file that the server has open need not be at the path any more.
	 * A LOOKUP also opens a file that is still changing, for the OPEN that follows.
	 */
	WIRE_HELD = 1 << 9,
	WIRE_UNSENT = 1 << 10, /* read from the drive, but send no data */
};

enum wire_attribute_flag {
	WIRE_DRIVE = 1 << 0,
	WIRE_STREAM = 1 << 1,
	WIRE_SETTLED = 1 << 2,    /* old enough that any later change must alter the version */
	WIRE_TYPE_ONLY = 1 << 3,  /* in a listing: only the type and the inode number are known */
	WIRE_HAS_XATTRS = 1 << 4, /* any that is served, ACLs included */
	WIRE_HAS_ACL = 1 << 5,    /* an access or a default ACL */
};

/* Errors travel as our own codes. These two have no exact errno, and never reach a user. */
#define ENOTOPEN EBADF     /* the server holds no descriptor for this identity: open it again */
#define ECURSORLOST ESPIPE /* the server has forgotten this listing: start it again */

struct wire_identity {
	uint8_t bytes[16];
};

struct wire_time {
	int64_t seconds;
	uint32_t nanoseconds;
};

struct wire_attributes {
	struct wire_identity identity;
	uint64_t inode, size, blocks;
	struct wire_time accessed, modified, changed;
	uint32_t mode, links, owner, group, device_major, device_minor, flags;
	uint64_t permissions; /* a digest of mode, owner, group and access ACL */
};

struct wire_space {
	uint64_t blocks, free_blocks, available_blocks, files, free_files;
	uint32_t block_size;
};

struct wire_request {
	uint8_t operation;
	uint16_t flags, tag;
	struct wire_identity identity;
	uint64_t offset;     /* LIST: the cursor, or a place */
	uint32_t length;     /* the most data that the reply may bring */
	uint32_t remote_key; /* RDMA: where that data goes */
	uint64_t remote_address;
	const char *path;
	size_t path_length;
	const struct wire_identity *identities; /* RENEW has these in place of the path */
	unsigned identity_count;
};

enum wire_body {
	WIRE_BODY_NONE,
	WIRE_BODY_ATTRIBUTES,
	WIRE_BODY_SPACE
};

struct wire_reply {
	int error; /* 0 or a negative errno */
	uint8_t body;
	uint16_t tag;
	uint32_t length, checksum; /* of the data */
	/*
	 * SEEK: the result. LIST: the next cursor. Data of a stream: its offset; of a file: the
	 * nanoseconds that it waited for the drive. RENEW: bit i is set if identity i is not open.
	 */
	uint64_t position;
	uint64_t version; /* wire_version() after the data or the names were read; 0 if unknown */
	/* WIRE_WALK: the folds over the directories from the export down to the parent, or 0. */
	uint64_t path_permissions, path_attributes;
	union {
		struct wire_attributes attributes;
		struct wire_space space;
	};
};

/* One name in the data of a LIST reply. */
struct wire_entry {
	struct wire_attributes attributes;
	const char *name;
	size_t name_length;
	uint64_t place; /* or 0 */
};

/* One extended attribute in the data of an XATTRS reply. */
struct wire_xattr {
	const char *name;
	size_t name_length;
	const void *value;
	size_t value_length;
};

struct wire_hello {
	uint16_t oldest_version, newest_version;
	uint8_t nonce[WIRE_NONCE_SIZE];
	uint8_t dialled_host[16];
	uint16_t dialled_port;
	uint16_t window;
	uint16_t traffic_class; /* above 255: the system's */
	uint32_t capabilities;
};

struct wire_challenge {
	uint16_t oldest_version, newest_version;
	uint16_t version; /* 0: none in common */
	uint16_t window;
	uint8_t nonce[WIRE_NONCE_SIZE];
	struct wire_identity instance; /* tells this run of this server from any other */
	/* Only in answer to a hello with capabilities. */
	uint32_t capabilities;      /* those that both ends have */
	uint32_t hold_milliseconds; /* how long the server keeps an unused file open */
};

enum wire_verdict {
	WIRE_ACCEPTED,
	WIRE_WRONG_KEY,
	WIRE_WRONG_ADDRESS,
	WIRE_FULL
};

struct wire_proof {
	uint16_t verdict;
	uint8_t code[WIRE_PROOF_SIZE];
};

/* Encoders return the size written; the maxima above say how much room that takes. */
size_t wire_encode_hello(void *bytes, const struct wire_hello *hello);
size_t wire_encode_challenge(void *bytes, const struct wire_challenge *challenge);
size_t wire_encode_proof(void *bytes, const struct wire_proof *proof);
size_t wire_encode_request(void *bytes, const struct wire_request *request);
size_t wire_encode_reply(void *bytes, const struct wire_reply *reply);
size_t wire_encode_entry(void *bytes, const struct wire_entry *entry);
size_t wire_encode_xattr(void *bytes, const struct wire_xattr *xattr);

/*
 * Decoders return 0, -EPROTO if the message is malformed, or -EBADMSG if it was damaged on the way.
 * With no version in common, hello and challenge give -EPROTONOSUPPORT and only the peer's
 * versions.
 */
int wire_decode_hello(const void *bytes, size_t size, struct wire_hello *hello);
int wire_decode_challenge(const void *bytes, size_t size, struct wire_challenge *challenge);
int wire_decode_proof(const void *bytes, size_t size, struct wire_proof *proof);
int wire_decode_request(const void *bytes, size_t size, struct wire_request *request);
int wire_decode_reply(const void *bytes, size_t size, struct wire_reply *reply);
/* These decode the record that starts @bytes, and return its size or -EPROTO. */
int wire_decode_entry(const void *bytes, size_t size, struct wire_entry *entry);
int wire_decode_xattr(const void *bytes, size_t size, struct wire_xattr *xattr);

/* The capabilities that the handshake must have agreed on before @request may be sent. */
uint32_t wire_request_needs(const struct wire_request *request);

/* A name is not empty, "." or "..", and has no '/' or NUL. A path is names joined by '/'. */
bool wire_name_valid(const char *name, size_t length);
/* Whether an extended attribute of this name is served: user.*, trusted.* and the two ACLs. */
bool wire_xattr_served(const char *name, size_t length);

/* Whether a LIST goes on with a directory that the server has open. */
static inline bool wire_has_cursor(const struct wire_request *request)
{
	return request->offset & (request->flags & WIRE_PLACES ? WIRE_CURSOR_BIT : UINT64_MAX);
}

/* How much of a range belongs to its first read. */
static inline uint64_t wire_first_piece(uint64_t offset, uint64_t length)
{
	return MIN(length, WIRE_BLOCK_SIZE - offset % WIRE_BLOCK_SIZE);
}

static inline bool wire_same_identity(const struct wire_identity *one,
				      const struct wire_identity *other)
{
	return !memcmp(one, other, sizeof(*one));
}

/* Adds @value to a digest. The order counts, and the result is never 0. */
static inline uint64_t wire_mix(uint64_t digest, uint64_t value)
{
	digest = digest * UINT64_C(0x9e3779b97f4a7c15) + value;
	digest = (digest ^ digest >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	digest = (digest ^ digest >> 27) * UINT64_C(0x94d049bb133111eb);
	return (digest ^ digest >> 31) ?: 1;
}

static inline uint64_t wire_version(const struct wire_attributes *attributes)
{
	uint64_t digest = wire_mix(WIRE_FOLD_START, attributes->size);

	digest = wire_mix(digest, attributes->modified.seconds);
	digest = wire_mix(digest, attributes->modified.nanoseconds);
	digest = wire_mix(digest, attributes->changed.seconds);
	return wire_mix(digest, attributes->changed.nanoseconds);
}

/* One step down a path, which starts at the export with WIRE_FOLD_START. */
static inline uint64_t wire_fold_permissions(uint64_t fold, uint64_t permissions)
{
	return wire_mix(fold, permissions);
}

/* Of all that stat() shows of a directory. Its path_attributes fold these with wire_mix(). */
static inline uint64_t wire_attributes_digest(const struct wire_attributes *attributes)
{
	uint64_t digest = wire_version(attributes), identity[2];

	memcpy(identity, &attributes->identity, sizeof(identity));
	digest = wire_mix(digest, le64toh(identity[0]));
	digest = wire_mix(digest, le64toh(identity[1]));
	digest = wire_mix(digest, attributes->accessed.seconds);
	digest = wire_mix(digest, attributes->accessed.nanoseconds);
	digest = wire_mix(digest, attributes->blocks);
	digest = wire_mix(digest, attributes->links);
	return wire_mix(digest, attributes->permissions);
}
