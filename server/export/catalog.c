/* Builds the catalog from the settings, and answers who may see what. */
#include "server/export/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/hash.h"
#include "server/export/presence.h"
#include "server/export/space.h"
#include "server/stream.h"

static const struct access unlimited = { .everything = true };

struct catalog *catalog_hold(struct catalog *catalog)
{
	catalog->references++;
	return catalog;
}

static int keyring_add(struct keyring *ring, const char *path, struct failure *failure)
{
	unsigned place = ring->count++;

	ring->paths[place] = strdup(path);
	if (!ring->paths[place])
		return fail(failure, -ENOMEM, "out of memory");
	return key_load(&ring->keys[place], path, failure);
}

static void keyring_destroy(struct keyring *ring)
{
	for (unsigned i = 0; i < ring->count; i++)
		free(ring->paths[i]);
}

static bool keyring_has(const struct keyring *ring, const struct key *key)
{
	for (unsigned i = 0; i < ring->count; i++) {
		if (key_equal(&ring->keys[i], key))
			return true;
	}
	return false;
}

static bool keyring_admit(const struct keyring *ring, const struct auth_transcript *transcript,
			  const struct wire_proof *proof, struct key *found)
{
	for (unsigned i = 0; i < ring->count; i++) {
		if (auth_verify(transcript, &ring->keys[i], AUTH_CLIENT, proof)) {
			*found = ring->keys[i];
			return true;
		}
	}
	return false;
}

static void destroy_export(struct export *export)
{
	keyring_destroy(&export->keys);
	stream_release(export->stream);
	space_release(export->space);
	free(export->name);
	free(export->path);
	free(export->mount_point);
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
	keyring_destroy(&catalog->keys);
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

/* A mistake is refused, but a drive that has died must not keep the others from being served. */
static int unreachable(struct export *export, bool may_be_away, struct failure *failure)
{
	if (errno == EACCES || errno == EPERM)
		return fail(failure, -errno, "cannot export %s: %m; run as a user who can read it",
			    export->path);
	if (!may_be_away)
		return fail(failure, -errno, "cannot export %s: %m; check the path", export->path);
	export->kind = strncmp(export->path, "/dev/", strlen("/dev/")) ? EXPORT_TREE : EXPORT_DRIVE;
	export->guessed = true;
	return 0;
}

static int classify(struct export *export, bool may_be_away, struct failure *failure)
{
	struct stat status = { .st_mode = S_IFIFO };
	int fd;

	if (strcmp(export->path, "-") != 0 && stat(export->path, &status))
		return unreachable(export, may_be_away, failure);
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
		return unreachable(export, may_be_away, failure);
	close(fd);
	return 0;
}

static int check_name(const struct catalog *catalog, const struct export *export, bool configured,
		      struct failure *failure)
{
	const char *form = configured ? "[export NAME]" : "NAME=PATH";
	const struct export *other =
		catalog_find(catalog, &unlimited, export->name, strlen(export->name));

	if (!wire_name_valid(export->name, strlen(export->name)))
		return fail(failure, -EINVAL, "'%.300s' cannot be the name of %s; give one as %s",
			    export->name, export->path, form);
	if (other)
		return fail(failure, -EEXIST,
			    "%s and %s both have the name '%s'; rename one with %s", other->path,
			    export->path, export->name, form);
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

/*
 * An unchanged export is not looked at again: a hung one would hold up the reload, and a stream can
 * be opened only once.
 */
static const struct export *unchanged(const struct export *export, const struct catalog *previous)
{
	const struct export *earlier =
		previous ? catalog_find_id(previous, &unlimited, export->id) : NULL;

	return earlier && !earlier->guessed ? earlier : NULL;
}

static int fill_export(struct export *export, const struct wanted_export *wanted,
		       const struct catalog *catalog, const struct catalog *previous,
		       struct failure *failure)
{
	const struct export *earlier;
	int error;

	if (!wanted->path)
		return fail(failure, -EINVAL, "[export %s] has no path; add path = PATH",
			    wanted->name);
	export->path = strdup(wanted->path);
	export->name = wanted->name ? strdup(wanted->name) : default_name(wanted->path);
	if (!export->path || !export->name)
		return fail(failure, -ENOMEM, "out of memory");
	export->id = hash64(0, export->name, strlen(export->name) + 1);
	export->id = hash64(export->id, export->path, strlen(export->path));

	error = check_name(catalog, export, wanted->line, failure);
	for (unsigned i = 0; i < wanted->keys.count && !error; i++)
		error = keyring_add(&export->keys, wanted->keys.items[i], failure);
	if (error)
		return error;
	earlier = previous ? catalog_find_id(previous, &unlimited, export->id) : NULL;
	export->space = earlier ? space_hold(earlier->space) : space_create();
	if (!export->space)
		return fail(failure, -ENOMEM, "out of memory");
	earlier = unchanged(export, previous);
	if (!earlier) {
		export->mount_point = presence_mount_point(export->path);
		return classify(export, wanted->line || previous, failure);
	}
	export->kind = earlier->kind;
	export->stream = earlier->stream ? stream_hold(earlier->stream) : NULL;
	export->mount_point = earlier->mount_point ? strdup(earlier->mount_point) : NULL;
	return 0;
}

static int add_export(struct catalog *catalog, const struct wanted_export *wanted,
		      const struct catalog *previous, struct failure *failure)
{
	struct export *export = calloc(1, sizeof(*export));
	int error;

	if (!export)
		return fail(failure, -ENOMEM, "out of memory");
	error = fill_export(export, wanted, catalog, previous, failure);
	if (error) {
		destroy_export(export);
		return error;
	}
	HASH_ADD_KEYPTR(by_name, catalog->exports, export->name, strlen(export->name), export);
	HASH_ADD(by_id, catalog->exports_by_id, id, sizeof(export->id), export);
	return 0;
}

static int add_default_key(struct catalog *catalog, bool may_create, struct failure *failure)
{
	char path[PATH_MAX];
	int error;

	key_default_path(path);
	if (access(path, F_OK) && errno == ENOENT) {
		if (!may_create)
			return fail(failure, -ENOENT, "there is no key; run penstock keygen %s",
				    path);
		error = key_create(path, failure);
		if (error)
			return error;
		log_line("made the key %s; copy it to each client, as in: scp -p %s CLIENT:%s",
			 path, path, path);
	}
	return keyring_add(&catalog->keys, path, failure);
}

static int fill(struct catalog *catalog, const struct settings *settings,
		const struct catalog *previous, struct failure *failure)
{
	unsigned line = 0;
	int error = 0;

	for (unsigned i = 0; i < settings->export_count && !error; i++) {
		line = settings->exports[i].line;
		error = add_export(catalog, &settings->exports[i], previous, failure);
	}
	for (unsigned i = 0; i < settings->keys.count && !error; i++) {
		line = settings->key_lines[i];
		error = keyring_add(&catalog->keys, settings->keys.items[i], failure);
	}
	if (error && line)
		failure_set(failure, "%s:%u: %s", settings->config, line, failure->text);
	if (error || settings->keys.count)
		return error;
	/* Or revoking the last key would bring the default one into force. */
	if (previous && !previous->has_default_key)
		return fail(failure, -EINVAL, "no key is left under [server]; name a new one");
	catalog->has_default_key = true;
	return add_default_key(catalog, !settings->config && !previous, failure);
}

int catalog_create(struct catalog **result, const struct settings *settings,
		   const struct catalog *previous, struct failure *failure)
{
	struct catalog *catalog = calloc(1, sizeof(*catalog));
	int error;

	if (!catalog)
		return fail(failure, -ENOMEM, "out of memory");
	error = fill(catalog_hold(catalog), settings, previous, failure);
	if (error) {
		catalog_release(catalog);
		return error; /* NOLINT(*unix.Malloc): that was its only reference */
	}
	catalog_for_each(export, catalog) {
		if (!unchanged(export, previous))
			presence_report(export);
	}
	*result = catalog;
	return 0;
}

bool catalog_admit(const struct catalog *catalog, const struct auth_transcript *transcript,
		   const struct wire_proof *proof, struct access *access)
{
	access->everything = keyring_admit(&catalog->keys, transcript, proof, &access->key);
	if (access->everything)
		return true;
	catalog_for_each(export, catalog) {
		if (keyring_admit(&export->keys, transcript, proof, &access->key))
			return true;
	}
	return false;
}

bool catalog_readmit(const struct catalog *catalog, struct access *access)
{
	access->everything = keyring_has(&catalog->keys, &access->key);
	catalog_for_each(export, catalog) {
		if (export_opens_to(export, access))
			return true;
	}
	return false;
}

bool export_opens_to(const struct export *export, const struct access *access)
{
	return access->everything || keyring_has(&export->keys, &access->key);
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
