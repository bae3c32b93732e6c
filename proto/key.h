/* The shared secret and its file: 64 hexadecimal digits that only the owner can read. */
#pragma once

#include <limits.h>

#include "proto/base/log.h"

#define KEY_SIZE 32
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct key {
	uint8_t bytes[KEY_SIZE];
};

/* /etc/penstock/key for root, and penstock/key in the user's configuration folder for others. */
void key_default_path(char path[PATH_MAX]);

int key_load(struct key *key, const char *path, struct failure *failure);

/* Reads the text of a key file, with any byte order mark and white space around the digits. */
bool key_parse(struct key *key, const char *text, size_t size);

/* Writes a fresh key, and the folders above it. Never overwrites: -EEXIST. */
int key_create(const char *path, struct failure *failure);

bool key_equal(const struct key *one, const struct key *other);
