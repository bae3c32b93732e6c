/* Builds the catalog from the command line, and answers who may see what. */
#include "server/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/hash.h"
#include "server/stream.h"

struct catalog *catalog_create(void)
{
	struct catalog *catalog = calloc(1, sizeof(*catalog));

	return catalog ? catalog_hold(catalog) : NULL;
}

struct catalog *catalog_hold(struct catalog *catalog)
{
	catalog->references++;
	return catalog;
}

static void destroy_export(struct export *export)
{
	stream_release(export->stream);
	free(export->name);
	free(export->path);
	free(export);
}

void catalog_release(struct catalog *catalog)
{
	struct export *export, *next;

	if (!catalog || --catalog->references)
		return;
	export = catalog->exports;
	HASH_CLEAR(by_id, catalog->exports_by_id);
	HASH_CLEAR(by_name, catalog->exports);
	for (; export; export = next) {
		next = export->by_name.next;
		destroy_export(export);
	}
	free(catalog);
}

static char *last_part(const char *path)
{
	size_t end = strlen(path), start;

	while (end && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	return strndup(path + start, end - start);
}

/* "." and ".." name no export, but the folders that they lead to do. */
static char *default_name(const char *path)
{
	char *name = last_part(path), real[PATH_MAX];

	if (!name || wire_name_valid(name, strlen(name)) || !realpath(path, real))
		return name;
	free(name);
	return last_part(real);
}

static int classify(struct export *export, struct failure *failure)
{
	struct stat status = { .st_mode = S_IFIFO };
	int fd;

	if (strcmp(export->path, "-") != 0 && stat(export->path, &status))
		return fail(failure, -errno, "cannot export %s: %m; check the path", export->path);
	if (S_ISFIFO(status.st_mode)) {
		export->kind = EXPORT_STREAM;
		return stream_open(&export->stream, export->name, export->path, failure);
	}
	if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode))
		return fail(failure, -EINVAL,
			    "cannot export %s: it is no block device, file, directory or FIFO%s",
			    export->path,
			    S_ISCHR(status.st_mode)
				    ? "; for NVMe name the namespace, such as /dev/nvme0n1"
				    : "");
	export->kind = S_ISDIR(status.st_mode) ? EXPORT_TREE : EXPORT_DRIVE;
	fd = open(export->path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return fail(failure, -errno, "cannot export %s: %m; run as a user who can read it",
			    export->path);
	close(fd);
	return 0;
}

static int check_name(const struct catalog *catalog, const struct export *export,
		      struct failure *failure)
{
	const struct access all = { .everything = true };
	const struct export *other =
		catalog_find(catalog, &all, export->name, strlen(export->name));

	if (!wire_name_valid(export->name, strlen(export->name)))
		return fail(failure, -EINVAL,
			    "'%.300s' cannot be the name of %s; give one as NAME=PATH",
			    export->name, export->path);
	if (other)
		return fail(failure, -EEXIST,
			    "%s and %s both have the name '%s'; rename one with NAME=PATH",
			    other->path, export->path, export->name);
	if (HASH_CNT(by_name, catalog->exports) == EXPORTS_MAX)
		return fail(failure, -E2BIG,
			    "more than %d exports; export the directory that holds them",
			    EXPORTS_MAX);
	catalog_for_each(earlier, catalog) {
		if (earlier->stream && !strcmp(earlier->path, export->path))
			return fail(failure, -EEXIST, "the stream %s can be exported only once",
				    export->path);
	}
	return 0;
}

int catalog_add_export(struct catalog *catalog, const char *argument, struct failure *failure)
{
	struct export *export = calloc(1, sizeof(*export));
	size_t name_length = strcspn(argument, "=/");
	bool named = argument[name_length] == '=';
	int error = 0;

	if (!export)
		return fail(failure, -ENOMEM, "out of memory");
	export->path = strdup(named ? argument + name_length + 1 : argument);
	export->name = named ? strndup(argument, name_length) : default_name(argument);
	if (!export->path || !export->name)
		error = fail(failure, -ENOMEM, "out of memory");
	error = error ?: check_name(catalog, export, failure);
	error = error ?: classify(export, failure);
	if (error) {
		destroy_export(export);
		return error;
	}
	export->id = hash64(0, export->name, strlen(export->name) + 1);
	export->id = hash64(export->id, export->path, strlen(export->path));
	HASH_ADD_KEYPTR(by_name, catalog->exports, export->name, strlen(export->name), export);
	HASH_ADD(by_id, catalog->exports_by_id, id, sizeof(export->id), export);
	return 0;
}

int catalog_add_key(struct catalog *catalog, const char *path, struct failure *failure)
{
	int error = key_load(&catalog->keys[catalog->key_count], path, failure);

	catalog->key_count += !error;
	return error;
}

bool catalog_admit(const struct catalog *catalog, const struct auth_transcript *transcript,
		   const struct wire_proof *proof, struct access *access)
{
	for (unsigned i = 0; i < catalog->key_count; i++) {
		if (auth_verify(transcript, &catalog->keys[i], AUTH_CLIENT, proof)) {
			*access = (struct access){ catalog->keys[i], true };
			return true;
		}
	}
	catalog_for_each(export, catalog) {
		if (export->has_key && auth_verify(transcript, &export->key, AUTH_CLIENT, proof)) {
			*access = (struct access){ export->key, false };
			return true;
		}
	}
	return false;
}

bool export_opens_to(const struct export *export, const struct access *access)
{
	return access->everything || (export->has_key && key_equal(&export->key, &access->key));
}

const struct export *catalog_find(const struct catalog *catalog, const struct access *access,
				  const char *name, size_t length)
{
	struct export *export;

	HASH_FIND(by_name, catalog->exports, name, length, export);
	return export && export_opens_to(export, access) ? export : NULL;
}

const struct export *catalog_find_id(const struct catalog *catalog, const struct access *access,
				     uint64_t id)
{
	struct export *export;

	HASH_FIND(by_id, catalog->exports_by_id, &id, sizeof(id), export);
	return export && export_opens_to(export, access) ? export : NULL;
}
