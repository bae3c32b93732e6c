/* The -o options, the same for every command and for the library. */
#pragma once

#include <sched.h>

#include "proto/base/setting.h"

#define DEPTH_DEFAULT 64
#define DEPTH_MAX 1024
#define THREADS_MAX 64

enum cache_choice {
	CACHE_AUTO,
	CACHE_NONE,
	CACHE_ALWAYS
};
enum checksum_choice {
	CHECKSUM_AUTO,
	CHECKSUM_ON,
	CHECKSUM_OFF
};

/*
 * Times are in nanoseconds, except poll. SETTING_UNSET leaves the choice to whoever uses a field.
 */
struct options {
	uint64_t depth, readahead, memory;
	uint64_t threads, poll;
	cpu_set_t cpus;
	uint64_t transport, port, tos, checksum;
	char *key;
	struct setting_texts rails;
	uint64_t cache, attr_timeout, negative_timeout, timeout, wait;
	bool immutable, noexec, depth_given, remount;
	uint64_t uid, gid, mode;
	char *given; /* a list of all that was parsed, but for what mount(8) adds; or NULL */
};

void options_init(struct options *options);
/* Adds a list such as "depth=32,cpus=0-3,8". A backslash keeps a comma within a value. */
int options_parse(struct options *options, const char *list, struct failure *failure);
/* @copy must be destroyed also if this fails. */
int options_copy(struct options *copy, const struct options *options);
void options_destroy(struct options *options);

/* A list that means the same to another process, in any directory. */
int options_describe(const struct options *options, char *list, size_t size,
		     struct failure *failure);
/* Adds those of such a @list whose names have not been given. */
int options_inherit(struct options *options, const char *list, struct failure *failure);
/* Refuses what a mount cannot change while the kernel holds its files. */
int options_check_change(const struct options *old, const struct options *options,
			 struct failure *failure);
/* Whether both reach a server by the same addresses and transport. */
bool options_same_way(const struct options *one, const struct options *other);

/* How long a loop spins before it sleeps. */
uint64_t options_spin(const struct options *options);
