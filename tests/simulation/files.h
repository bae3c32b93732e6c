/* What the simulated server exports: a drive and a tree, in the scratch folder. */
#pragma once

#include "proto/base/macros.h"

#define FILE_COUNT 5
#define FOLDER_NAMES 40
#define LINK_TARGET "../secret"
/* The contents of a file that is not exported. */
#define SECRET "not for clients"

struct known_file {
	const char *path;
	const char *bytes;
	uint64_t size;
	unsigned version; /* of the last file, which is the one that gets replaced */
};

/* Also makes "key", "tree/link" and "tree/folder", and puts the first version back. */
void files_prepare(void);
void files_replace(void);

/* The file as it is now; and the version of it that has @size, which must exist. */
struct known_file file_now(unsigned index);
struct known_file file_of_size(unsigned index, uint64_t size);
