/* The codec. Each layout is written once, as a function that a cursor runs in either direction. */
#include "proto/wire.h"

#include <errno.h>
#include <sys/stat.h>

#include "proto/base/hash.h"

#define MAGIC 0x4b545350 /* "PSTK" */
#define SEAL_SIZE sizeof(uint32_t)

/* The byte of the operation has room above it for the flags from 256 on. */
#define OPERATION_BITS 5
#define KNOWN_FLAGS (2 * WIRE_UNSENT - 1)
/* These say that the fields of a capability follow, so that decoding needs no context. */
#define PERMISSIONS_FOLLOW 0x80000000U /* among the flags of attributes */
#define PLACE_FOLLOWS 0x8000           /* in the length of an entry's name */
#define DIGESTS_FOLLOW 0x80            /* in the body byte of a reply */
#define PATH_ATTRIBUTES_FOLLOW 0x40    /* likewise */

/* A status on the wire is an index here. Append only. */
static const int status_errors[] = {
	0,      EIO,   ENOENT, ENOTDIR, EISDIR,     EACCES,   ELOOP,       ENAMETOOLONG,
	EINVAL, ENXIO, ESTALE, EBUSY,   EOPNOTSUPP, ENOTOPEN, ECURSORLOST,
};

struct cursor {
	uint8_t *at;
	size_t left;
	bool writing, bad;
};

static struct cursor writer(void *bytes)
{
	return (struct cursor){ .at = bytes, .left = SIZE_MAX, .writing = true };
}

static struct cursor reader(const void *bytes, size_t size)
{
	return (struct cursor){ .at = (uint8_t *)bytes, .left = size };
}

static size_t written(const struct cursor *cursor)
{
	return SIZE_MAX - cursor->left;
}

static int finish_reading(const struct cursor *cursor)
{
	return cursor->bad || cursor->left ? -EPROTO : 0;
}

static inline uint8_t *advance(struct cursor *cursor, size_t size)
{
	uint8_t *start = cursor->at;

	if (size > cursor->left) {
		cursor->bad = true;
		return NULL;
	}
	cursor->at += size;
	cursor->left -= size;
	return start;
}

static inline void code_bytes(struct cursor *cursor, void *value, size_t size)
{
	uint8_t *place = advance(cursor, size);

	if (place && cursor->writing)
		memcpy(place, value, size);
	else if (place)
		memcpy(value, place, size);
	else if (!cursor->writing)
		memset(value, 0, size);
}

/* An integer of any width. When writing, @field is only read. */
#define code_integer(cursor, field)                                                   \
	do {                                                                          \
		uint64_t little = (cursor)->writing ? htole64((uint64_t)(field)) : 0; \
		code_bytes(cursor, &little, sizeof(field));                           \
		if (!(cursor)->writing)                                               \
			(field) = (typeof(field))le64toh(little);                     \
	} while (0)

static void code_text(struct cursor *cursor, const char **text, size_t length)
{
	if (!cursor->writing)
		*text = (const char *)advance(cursor, length);
	else if (length)
		code_bytes(cursor, (char *)*text, length);
}

static void code_time(struct cursor *cursor, struct wire_time *time)
{
	code_integer(cursor, time->seconds);
	code_integer(cursor, time->nanoseconds);
	cursor->bad |= time->nanoseconds > 999999999;
}

static bool type_valid(uint32_t mode)
{
	return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISBLK(mode) || S_ISCHR(mode) ||
	       S_ISFIFO(mode) || S_ISSOCK(mode);
}

/* A field that is absent reads as 0. */
#define code_optional(cursor, field, present)        \
	do {                                         \
		if (present)                         \
			code_integer(cursor, field); \
		else if (!(cursor)->writing)         \
			(field) = 0;                 \
	} while (0)

static void code_flags_and_permissions(struct cursor *cursor, struct wire_attributes *attributes)
{
	uint32_t flags = 0;

	if (cursor->writing)
		flags = (attributes->flags & ~PERMISSIONS_FOLLOW) |
			(attributes->permissions ? PERMISSIONS_FOLLOW : 0);
	code_integer(cursor, flags);
	if (!cursor->writing)
		attributes->flags = flags & ~PERMISSIONS_FOLLOW;
	code_optional(cursor, attributes->permissions, flags & PERMISSIONS_FOLLOW);
	cursor->bad |= (flags & PERMISSIONS_FOLLOW) && !attributes->permissions;
}

static void code_attributes(struct cursor *cursor, struct wire_attributes *attributes)
{
	code_bytes(cursor, &attributes->identity, sizeof(attributes->identity));
	code_integer(cursor, attributes->inode);
	code_integer(cursor, attributes->size);
	code_integer(cursor, attributes->blocks);
	code_time(cursor, &attributes->accessed);
	code_time(cursor, &attributes->modified);
	code_time(cursor, &attributes->changed);
	code_integer(cursor, attributes->mode);
	code_integer(cursor, attributes->links);
	code_integer(cursor, attributes->owner);
	code_integer(cursor, attributes->group);
	code_integer(cursor, attributes->device_major);
	code_integer(cursor, attributes->device_minor);
	code_flags_and_permissions(cursor, attributes);
	cursor->bad |= attributes->size > INT64_MAX;
	cursor->bad |= !(attributes->flags & WIRE_TYPE_ONLY) && !type_valid(attributes->mode);
}

static void code_space(struct cursor *cursor, struct wire_space *space)
{
	code_integer(cursor, space->blocks);
	code_integer(cursor, space->free_blocks);
	code_integer(cursor, space->available_blocks);
	code_integer(cursor, space->files);
	code_integer(cursor, space->free_files);
	code_integer(cursor, space->block_size);
}

/* Every version starts its first message like this. False if the two ends share no version. */
static bool code_versions(struct cursor *cursor, uint16_t *oldest, uint16_t *newest)
{
	uint32_t magic = MAGIC;

	code_integer(cursor, magic);
	code_integer(cursor, *oldest);
	code_integer(cursor, *newest);
	cursor->bad |= magic != MAGIC;
	return cursor->writing || cursor->bad ||
	       MAX(*oldest, WIRE_VERSION_OLDEST) <= MIN(*newest, WIRE_VERSION_NEWEST);
}

static int code_hello(struct cursor *cursor, struct wire_hello *hello)
{
	if (!code_versions(cursor, &hello->oldest_version, &hello->newest_version))
		return -EPROTONOSUPPORT;
	code_bytes(cursor, hello->nonce, sizeof(hello->nonce));
	code_bytes(cursor, hello->dialled_host, sizeof(hello->dialled_host));
	code_integer(cursor, hello->dialled_port);
	code_integer(cursor, hello->window);
	code_integer(cursor, hello->traffic_class);
	code_optional(cursor, hello->capabilities,
		      cursor->writing ? hello->capabilities != 0
				      : cursor->left >= sizeof(hello->capabilities));
	return cursor->bad ? -EPROTO : 0; /* later versions may add fields */
}

static int code_challenge(struct cursor *cursor, struct wire_challenge *challenge)
{
	bool longer;

	if (!code_versions(cursor, &challenge->oldest_version, &challenge->newest_version))
		return -EPROTONOSUPPORT;
	code_integer(cursor, challenge->version);
	code_integer(cursor, challenge->window);
	code_bytes(cursor, challenge->nonce, sizeof(challenge->nonce));
	code_bytes(cursor, &challenge->instance, sizeof(challenge->instance));
	longer = cursor->writing ? challenge->hold_milliseconds : cursor->left;
	code_optional(cursor, challenge->capabilities, longer);
	code_optional(cursor, challenge->hold_milliseconds, longer);
	cursor->bad |= longer && !challenge->hold_milliseconds;
	cursor->bad |= challenge->version < WIRE_VERSION_OLDEST;
	cursor->bad |= challenge->version > WIRE_VERSION_NEWEST;
	return finish_reading(cursor);
}

static void code_proof(struct cursor *cursor, struct wire_proof *proof)
{
	code_integer(cursor, proof->verdict);
	code_bytes(cursor, proof->code, sizeof(proof->code));
	cursor->bad |= proof->verdict > WIRE_FULL;
}

static void code_operation_and_flags(struct cursor *cursor, struct wire_request *request)
{
	uint8_t first = 0, second = 0;

	if (cursor->writing) {
		first = request->operation | request->flags >> 8 << OPERATION_BITS;
		second = request->flags;
	}
	code_integer(cursor, first);
	code_integer(cursor, second);
	if (!cursor->writing) {
		request->operation = first % (1 << OPERATION_BITS);
		request->flags = first >> OPERATION_BITS << 8 | second;
	}
}

static void code_path_or_identities(struct cursor *cursor, struct wire_request *request)
{
	const size_t each = sizeof(struct wire_identity);

	if (cursor->writing) {
		code_text(cursor, &request->path, request->path_length);
		if (request->identity_count)
			code_bytes(cursor, (void *)request->identities,
				   request->identity_count * each);
		return;
	}
	request->identity_count = request->operation == WIRE_RENEW ? cursor->left / each : 0;
	request->identities = (void *)advance(cursor, request->identity_count * each);
	request->path_length = cursor->left;
	code_text(cursor, &request->path, request->path_length);
}

static void code_request(struct cursor *cursor, struct wire_request *request)
{
	code_operation_and_flags(cursor, request);
	code_integer(cursor, request->tag);
	code_bytes(cursor, &request->identity, sizeof(request->identity));
	code_integer(cursor, request->offset);
	code_integer(cursor, request->length);
	code_integer(cursor, request->remote_key);
	code_integer(cursor, request->remote_address);
	code_path_or_identities(cursor, request);
}

static uint8_t status_of(int error)
{
	if (error == -EPERM)
		error = -EACCES;
	for (size_t status = 0; status < ARRAY_SIZE(status_errors); status++) {
		if (status_errors[status] == -error)
			return status;
	}
	return status_of(-EIO);
}

static void code_reply(struct cursor *cursor, struct wire_reply *reply)
{
	uint8_t status = 0, body = 0;

	if (cursor->writing) {
		status = status_of(reply->error);
		body = reply->body |
		       (reply->version || reply->path_permissions ? DIGESTS_FOLLOW : 0) |
		       (reply->path_attributes ? PATH_ATTRIBUTES_FOLLOW : 0);
	}
	code_integer(cursor, status);
	code_integer(cursor, body);
	if (!cursor->writing) {
		reply->error = status < ARRAY_SIZE(status_errors) ? -status_errors[status] : -EIO;
		reply->body = body & ~(DIGESTS_FOLLOW | PATH_ATTRIBUTES_FOLLOW);
	}
	code_integer(cursor, reply->tag);
	code_integer(cursor, reply->length);
	code_integer(cursor, reply->checksum);
	code_integer(cursor, reply->position);
	code_optional(cursor, reply->version, body & DIGESTS_FOLLOW);
	code_optional(cursor, reply->path_permissions, body & DIGESTS_FOLLOW);
	cursor->bad |= (body & DIGESTS_FOLLOW) && !reply->version && !reply->path_permissions;
	code_optional(cursor, reply->path_attributes, body & PATH_ATTRIBUTES_FOLLOW);
	cursor->bad |= (body & PATH_ATTRIBUTES_FOLLOW) && !reply->path_attributes;
	if (reply->body == WIRE_BODY_ATTRIBUTES)
		code_attributes(cursor, &reply->attributes);
	else if (reply->body == WIRE_BODY_SPACE)
		code_space(cursor, &reply->space);
	cursor->bad |= reply->body > WIRE_BODY_SPACE || reply->length > WIRE_BLOCK_SIZE;
}

static void code_entry(struct cursor *cursor, struct wire_entry *entry)
{
	uint16_t name_length =
		cursor->writing ? entry->name_length | (entry->place ? PLACE_FOLLOWS : 0) : 0;

	code_attributes(cursor, &entry->attributes);
	code_integer(cursor, name_length);
	if (!cursor->writing) {
		entry->name_length = name_length & ~PLACE_FOLLOWS;
		entry->place = 0;
	}
	code_text(cursor, &entry->name, entry->name_length);
	if (name_length & PLACE_FOLLOWS) {
		code_integer(cursor, entry->place);
		cursor->bad |= entry->place < WIRE_PLACE_MIN || (entry->place & WIRE_CURSOR_BIT);
	}
}

static void code_xattr(struct cursor *cursor, struct wire_xattr *xattr)
{
	uint8_t name_length = cursor->writing ? xattr->name_length : 0;
	uint32_t value_length = cursor->writing ? xattr->value_length : 0;
	const char *value = cursor->writing ? xattr->value : NULL;

	code_integer(cursor, name_length);
	code_integer(cursor, value_length);
	code_text(cursor, &xattr->name, name_length);
	code_text(cursor, &value, value_length);
	if (!cursor->writing)
		*xattr = (struct wire_xattr){ xattr->name, name_length, value, value_length };
	cursor->bad |= value_length > WIRE_XATTR_VALUE_MAX;
}

/* Requests and replies start with the CRC32C of their rest: one bad bit could misplace data. */
static size_t seal(void *bytes, const struct cursor *body)
{
	uint32_t crc = htole32(crc32c((uint8_t *)bytes + SEAL_SIZE, written(body)));

	memcpy(bytes, &crc, SEAL_SIZE);
	return SEAL_SIZE + written(body);
}

static bool unseal(struct cursor *cursor)
{
	uint32_t crc = 0;

	code_integer(cursor, crc);
	return !cursor->bad && crc == crc32c(cursor->at, cursor->left);
}

bool wire_name_valid(const char *name, size_t length)
{
	return length && length <= WIRE_NAME_MAX && !memchr(name, '/', length) &&
	       !memchr(name, '\0', length) && (length > 2 || memcmp(name, "..", length) != 0);
}

static bool is_in_namespace(const char *name, size_t length, const char *prefix)
{
	return length > strlen(prefix) && !memcmp(name, prefix, strlen(prefix));
}

static bool is_named(const char *name, size_t length, const char *wanted)
{
	return length == strlen(wanted) && !memcmp(name, wanted, length);
}

bool wire_xattr_served(const char *name, size_t length)
{
	if (length > WIRE_NAME_MAX || memchr(name, '\0', length))
		return false;
	return is_in_namespace(name, length, "user.") ||
	       is_in_namespace(name, length, "trusted.") ||
	       is_named(name, length, WIRE_ACCESS_ACL) || is_named(name, length, WIRE_DEFAULT_ACL);
}

uint32_t wire_request_needs(const struct wire_request *request)
{
	uint32_t needs = request->flags & WIRE_WALK ? WIRE_CAN_VOUCH : 0;

	if ((request->flags & WIRE_HELD) || request->operation == WIRE_RENEW)
		needs |= WIRE_CAN_HOLD;
	if (request->operation == WIRE_XATTRS)
		needs |= WIRE_CAN_XATTRS;
	if ((request->flags & WIRE_UNSENT) || request->operation == WIRE_ZEROS)
		needs |= WIRE_CAN_MEASURE;
	if ((request->flags & WIRE_LOCAL) && request->operation == WIRE_LIST)
		needs |= WIRE_CAN_KEEP;
	if ((request->flags & WIRE_PLACES) && request->operation == WIRE_LIST)
		needs |= WIRE_CAN_RESUME;
	return needs;
}

static bool path_valid(const char *path, size_t length)
{
	const char *end = path + length, *slash;

	if (!length || length > WIRE_PATH_MAX)
		return !length;
	for (; (slash = memchr(path, '/', end - path)); path = slash + 1) {
		if (!wire_name_valid(path, slash - path))
			return false;
	}
	return wire_name_valid(path, end - path);
}

static bool request_valid(const struct wire_request *request)
{
	if (!request->operation || request->operation >= WIRE_OPERATION_END ||
	    (request->flags & ~KNOWN_FLAGS) || request->length > WIRE_BLOCK_SIZE)
		return false;
	if (request->operation == WIRE_RENEW)
		return request->identity_count && request->identity_count <= WIRE_RENEW_MAX &&
		       !request->path_length;
	if (request->operation != WIRE_LIST && request->offset > INT64_MAX)
		return false;
	if ((request->operation == WIRE_READ || request->operation == WIRE_OPEN) &&
	    wire_first_piece(request->offset, request->length) != request->length)
		return false;
	return path_valid(request->path, request->path_length);
}

size_t wire_encode_hello(void *bytes, const struct wire_hello *hello)
{
	struct cursor cursor = writer(bytes);

	code_hello(&cursor, (struct wire_hello *)hello);
	return written(&cursor);
}

size_t wire_encode_challenge(void *bytes, const struct wire_challenge *challenge)
{
	struct cursor cursor = writer(bytes);

	code_challenge(&cursor, (struct wire_challenge *)challenge);
	return written(&cursor);
}

size_t wire_encode_proof(void *bytes, const struct wire_proof *proof)
{
	struct cursor cursor = writer(bytes);

	code_proof(&cursor, (struct wire_proof *)proof);
	return written(&cursor);
}

size_t wire_encode_request(void *bytes, const struct wire_request *request)
{
	struct cursor cursor = writer((uint8_t *)bytes + SEAL_SIZE);

	code_request(&cursor, (struct wire_request *)request);
	return seal(bytes, &cursor);
}

size_t wire_encode_reply(void *bytes, const struct wire_reply *reply)
{
	struct cursor cursor = writer((uint8_t *)bytes + SEAL_SIZE);

	code_reply(&cursor, (struct wire_reply *)reply);
	return seal(bytes, &cursor);
}

size_t wire_encode_entry(void *bytes, const struct wire_entry *entry)
{
	struct cursor cursor = writer(bytes);

	code_entry(&cursor, (struct wire_entry *)entry);
	return written(&cursor);
}

size_t wire_encode_xattr(void *bytes, const struct wire_xattr *xattr)
{
	struct cursor cursor = writer(bytes);

	code_xattr(&cursor, (struct wire_xattr *)xattr);
	return written(&cursor);
}

int wire_decode_hello(const void *bytes, size_t size, struct wire_hello *hello)
{
	struct cursor cursor = reader(bytes, size);

	return code_hello(&cursor, hello);
}

int wire_decode_challenge(const void *bytes, size_t size, struct wire_challenge *challenge)
{
	struct cursor cursor = reader(bytes, size);

	return code_challenge(&cursor, challenge);
}

int wire_decode_proof(const void *bytes, size_t size, struct wire_proof *proof)
{
	struct cursor cursor = reader(bytes, size);

	code_proof(&cursor, proof);
	return finish_reading(&cursor);
}

int wire_decode_request(const void *bytes, size_t size, struct wire_request *request)
{
	struct cursor cursor = reader(bytes, size);

	if (!unseal(&cursor))
		return -EBADMSG;
	code_request(&cursor, request);
	return finish_reading(&cursor) || !request_valid(request) ? -EPROTO : 0;
}

int wire_decode_reply(const void *bytes, size_t size, struct wire_reply *reply)
{
	struct cursor cursor = reader(bytes, size);

	if (!unseal(&cursor))
		return -EBADMSG;
	code_reply(&cursor, reply);
	cursor.bad |= reply->error && reply->length;
	cursor.bad |= reply->body == WIRE_BODY_ATTRIBUTES && !type_valid(reply->attributes.mode);
	return finish_reading(&cursor);
}

int wire_decode_entry(const void *bytes, size_t size, struct wire_entry *entry)
{
	struct cursor cursor = reader(bytes, size);

	code_entry(&cursor, entry);
	if (cursor.bad || !wire_name_valid(entry->name, entry->name_length))
		return -EPROTO;
	return (int)(size - cursor.left);
}

int wire_decode_xattr(const void *bytes, size_t size, struct wire_xattr *xattr)
{
	struct cursor cursor = reader(bytes, size);

	code_xattr(&cursor, xattr);
	if (cursor.bad || !wire_xattr_served(xattr->name, xattr->name_length))
		return -EPROTO;
	return (int)(size - cursor.left);
}
