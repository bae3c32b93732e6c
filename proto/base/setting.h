/* Table-driven settings, for the client's -o options and the server's flags alike. */
#pragma once

#include "proto/base/log.h"

#define SETTING_UNSET UINT64_MAX
#define SETTING_TEXTS_MAX 16

enum setting_kind {
	SETTING_FLAG,   /* bool; takes no value */
	SETTING_NUMBER, /* uint64_t, as are the next four */
	SETTING_OCTAL,
	SETTING_SIZE,    /* bytes, from 4096, 64k, 1.5G or 2MiB */
	SETTING_SECONDS, /* nanoseconds, from seconds with a fraction; the limits are seconds */
	SETTING_CHOICE,  /* the index of a word in choices */
	SETTING_CPUS,    /* cpu_set_t, within this process's cpuset */
	SETTING_TEXT,    /* char *, allocated */
	SETTING_TEXTS,   /* struct setting_texts; may be repeated */
};

struct setting_texts {
	char *items[SETTING_TEXTS_MAX];
	unsigned count;
};

/* A table ends with a NULL name. */
struct setting {
	const char *name;
	enum setting_kind kind;
	size_t offset; /* of the value in the caller's struct */
	uint64_t minimum, maximum;
	const char *choices; /* "one|two|three" */
};

const struct setting *setting_find(const struct setting *table, const char *name);

/* Parses @value, NULL if none was given, into @values. */
int setting_parse(const struct setting *setting, void *values, const char *value,
		  struct failure *failure);

/* Frees the texts in @values. */
void settings_free(const struct setting *table, void *values);
