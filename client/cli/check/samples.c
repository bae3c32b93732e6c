/* Chooses what to read: each drive and file in a source, and the largest file of each folder. */
#include <errno.h>
#include <sys/stat.h>

#include "client/cli/check/check.h"

/* A tree may have millions. */
#define NAMES_PER_FOLDER 2000
#define NAMES_PER_SOURCE 50000
#define ENOUGH_SEEN 1

struct search {
	struct check *check;
	struct penstock *server;
	char path[SAMPLE_PATH_SIZE];
	unsigned depth, names, most_names;

	char largest[SAMPLE_PATH_SIZE];
	uint64_t largest_size;
};

static int add_sample(struct search *search, const char *path)
{
	struct check *check = search->check;
	struct penstock_attributes attributes;
	struct penstock_file *file;
	int error;

	if (check->facts.sample_count == SAMPLES_MAX) {
		check->samples_left_out = true;
		return ENOUGH_SEEN;
	}
	error = penstock_open(search->server, path, &file, &attributes);
	if (error)
		return error;
	if (strlen(file->path) >= SAMPLE_PATH_SIZE) {
		error = library_explain(search->server, file->path, -ENAMETOOLONG);
	} else if (attributes.size >= MIB) {
		struct sample *sample = &check->samples[check->facts.sample_count++];

		snprintf(sample->path, sizeof(sample->path), "%s", file->path);
		sample->size = attributes.size;
		sample->drive = attributes.flags & PENSTOCK_DRIVE;
	}
	penstock_close(file);
	return error;
}

static int visit(void *context, const char *name, const struct penstock_attributes *listed);

static int look_at(struct search *search, struct penstock_attributes attributes)
{
	int result = 0;

	if (S_ISDIR(attributes.mode)) {
		search->depth++;
		result = penstock_list(search->server, search->path, visit, search);
		search->depth--;
		return result;
	}
	if (attributes.flags & PENSTOCK_TYPE_ONLY)
		result = penstock_lstat(search->server, search->path, &attributes);
	if (!result && S_ISREG(attributes.mode) && attributes.size > search->largest_size) {
		memcpy(search->largest, search->path, sizeof(search->path));
		search->largest_size = attributes.size;
	}
	return result;
}

static int add_largest(struct search *search, const struct penstock_attributes *listed)
{
	int result;

	search->largest_size = 0;
	search->most_names = search->names + NAMES_PER_FOLDER;
	result = look_at(search, *listed);
	search->most_names = NAMES_PER_SOURCE;
	if (result < 0 || search->largest_size < MIB)
		return MIN(result, 0);
	return add_sample(search, search->largest);
}

static int visit(void *context, const char *name, const struct penstock_attributes *listed)
{
	struct search *search = context;
	size_t length = strlen(search->path), room = sizeof(search->path) - length;
	int result = 0;

	if (++search->names > search->most_names)
		return ENOUGH_SEEN;
	if ((size_t)snprintf(search->path + length, room, "/%s", name) < room)
		result = search->depth ? look_at(search, *listed) : add_largest(search, listed);
	search->path[length] = '\0';
	/* What is closed to the server, or has just gone, is no fault. */
	return result == -EACCES || result == -ENOENT ? 0 : result;
}

static int add_source(struct check *check, struct penstock *server, const char *source)
{
	struct search search = { check, server, .most_names = NAMES_PER_SOURCE };
	const char *path = source_path(source);
	unsigned before = check->facts.sample_count;
	int result;

	snprintf(search.path, sizeof(search.path), "%s", path);
	result = penstock_list(server, path, visit, &search);
	if (result == -ENOTDIR)
		result = add_sample(&search, path);
	if (result >= 0 && check->facts.sample_count == before && !check->samples_left_out)
		return library_fail(-ENOENT,
				    "found no drive or file of 1 MiB or more at %.400s; name one",
				    source);
	return MIN(result, 0);
}

static int by_path(const void *one, const void *other)
{
	return strverscmp(((const struct sample *)one)->path, ((const struct sample *)other)->path);
}

int samples_find(struct check *check, struct penstock *server)
{
	int error = 0;

	for (unsigned i = 0; i < check->invocation->operand_count && !error; i++)
		error = add_source(check, server, check->invocation->operands[i]);
	qsort(check->samples, check->facts.sample_count, sizeof(struct sample), by_path);
	return error;
}
