/* penstock ls */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>

#include "client/cli/source.h"

struct flags {
	bool detailed, zero;
};

struct entry {
	struct penstock_attributes attributes;
	char *name;
};

struct directory {
	struct entry *entries;
	size_t count, capacity;
};

static int collect(void *context, const char *name, const struct penstock_attributes *attributes)
{
	struct directory *directory = context;

	if (directory->count == directory->capacity) {
		size_t capacity = MAX(2 * directory->capacity, 64);
		struct entry *entries =
			reallocarray(directory->entries, capacity, sizeof(*entries));

		if (!entries)
			return library_fail(-ENOMEM, "out of memory");
		directory->entries = entries;
		directory->capacity = capacity;
	}
	directory->entries[directory->count] = (struct entry){ *attributes, strdup(name) };
	if (!directory->entries[directory->count].name)
		return library_fail(-ENOMEM, "out of memory");
	directory->count++;
	return 0;
}

static int compare_names(const void *one, const void *other)
{
	return strcmp(((const struct entry *)one)->name, ((const struct entry *)other)->name);
}

/* Escaped, so that a name can forge no line and steer no terminal. */
static void print_name(const struct flags *flags, const char *name)
{
	/* NOLINTNEXTLINE(*uninitialized.Branch): the analyzer reads past the terminator */
	for (const unsigned char *byte = (const unsigned char *)name; *byte; byte++) {
		if (!flags->zero && (*byte < ' ' || *byte == 0x7f || *byte == '\\'))
			printf("\\x%02x", *byte);
		else
			putchar(*byte);
	}
}

static void print_attributes(const struct penstock_attributes *attributes)
{
	char mode[] = "?rwxrwxrwx", modified[32] = "?";
	time_t seconds = attributes->modified.seconds;
	struct tm time;

	mode[0] = "?pc?d?b?-?l?s???"[(attributes->mode & S_IFMT) >> 12];
	if (attributes->flags & PENSTOCK_TYPE_ONLY) {
		printf("%c????????? %5s %5s %14s %16s ", mode[0], "?", "?", "?", "?");
		return;
	}
	for (unsigned i = 0; i < 9; i++) {
		if (!(attributes->mode & (S_IRUSR >> i)))
			mode[1 + i] = '-';
	}
	if (localtime_r(&seconds, &time))
		strftime(modified, sizeof(modified), "%F %R", &time);
	printf("%s %5u %5u %14" PRIu64 " %16s ", mode, attributes->owner, attributes->group,
	       attributes->size, modified);
}

/* An entry that cannot be described is shown all the same. */
static int print_details(struct penstock *server, const struct flags *flags, const char *path,
			 struct entry *entry)
{
	char target[PATH_MAX] = "";
	int result = 0;

	if (entry->attributes.flags & PENSTOCK_TYPE_ONLY)
		result = penstock_lstat(server, path, &entry->attributes);
	print_attributes(&entry->attributes);
	print_name(flags, entry->name);
	if (!result && S_ISLNK(entry->attributes.mode))
		result = penstock_readlink(server, path, target, sizeof(target));
	if (result > 0) {
		fputs(" -> ", stdout);
		print_name(flags, target);
	}
	return MIN(result, 0);
}

static int print_entry(struct penstock *server, const struct flags *flags, const char *parent,
		       struct entry *entry)
{
	char path[WIRE_PATH_MAX + WIRE_NAME_MAX + 2];
	int error = 0;

	snprintf(path, sizeof(path), "%s/%s", parent, entry->name);
	if (flags->detailed)
		error = print_details(server, flags, path, entry);
	else
		print_name(flags, entry->name);
	putchar(flags->zero ? '\0' : '\n');
	return error;
}

static int list(struct penstock *server, const struct flags *flags, const char *path)
{
	struct penstock_attributes attributes;
	struct directory directory = {};
	int error = penstock_list(server, path, collect, &directory);

	/* A file, or a symlink that leads to no directory, is shown itself. */
	if ((error == -ENOTDIR || error == -ENOENT || error == -EXDEV || error == -ELOOP) &&
	    !penstock_lstat(server, path, &attributes)) {
		error = collect(&directory, path + strspn(path, "/"), &attributes);
		path = "";
	}
	if (directory.count)
		qsort(directory.entries, directory.count, sizeof(struct entry), compare_names);
	for (size_t i = 0; i < directory.count; i++) {
		error = print_entry(server, flags, path, &directory.entries[i]) ?: error;
		free(directory.entries[i].name);
	}
	free(directory.entries);
	return error;
}

static int run(struct invocation *invocation, struct failure *failure)
{
	const char *source = invocation->operands[0];
	struct penstock *server = NULL;
	int error;

	if (sources_check(invocation, failure))
		return EXIT_USAGE;
	log_hold();
	error = source_connect(source, &invocation->options, &server);
	error = error ?: list(server, invocation->flags, source_path(source));
	penstock_disconnect(server);
	return source_status(error, failure);
}

const struct command ls_command = {
	.name = "ls",
	.synopsis = "HOST:/[PATH] [-l] [-z] [-o OPTIONS]",
	.summary =
		"List exports or a directory. -l adds details; -z ends names, unescaped, with NUL.",
	.least_operands = 1,
	.most_operands = 1,
	.flags =
		(const struct setting[]){
			{ "long", SETTING_FLAG, offsetof(struct flags, detailed) },
			{ "zero", SETTING_FLAG, offsetof(struct flags, zero) },
			{},
		},
	.flags_size = sizeof(struct flags),
	.short_flags = "lz",
	.run = run,
};
