/* Fills LIST replies, and keeps the cursors of unfinished listings. */
#include "server/export/listing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/list.h"
#include "server/export/fd_path.h"
#include "server/export/path.h"

struct cursor {
	struct list entry;
	uint64_t token, export_id, parked_at;
	DIR *directory;
	struct description description;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list parked = { &parked, &parked }; /* oldest first */
static unsigned parked_count, parked_limit;

void listings_init(unsigned cursor_limit)
{
	parked_limit = cursor_limit;
}

static void destroy(struct cursor *cursor)
{
	closedir(cursor->directory);
	free(cursor);
}

void listings_expire(uint64_t before)
{
	struct cursor *cursor;

	do {
		pthread_mutex_lock(&lock);
		/* NOLINTNEXTLINE(*unix.Malloc): a freed cursor has left the list */
		cursor = list_first(&parked, struct cursor, entry);
		if (cursor && (cursor->parked_at < before || parked_count > parked_limit)) {
			list_remove(&cursor->entry);
			parked_count--;
		} else {
			cursor = NULL;
		}
		pthread_mutex_unlock(&lock);
		if (cursor)
			destroy(cursor);
	} while (cursor);
}

/* The token is random, so that one from before a restart finds nothing. */
static uint64_t park(struct cursor *cursor)
{
	uint64_t token = 0;

	while (!token)
		arc4random_buf(&token, sizeof(token));
	cursor->token = token;
	cursor->parked_at = clock_now();
	pthread_mutex_lock(&lock);
	list_append(&parked, &cursor->entry);
	parked_count++;
	pthread_mutex_unlock(&lock);
	listings_expire(0);
	return token;
}

static struct cursor *unpark(uint64_t token, uint64_t export_id)
{
	struct cursor *found = NULL;

	pthread_mutex_lock(&lock);
	list_for_each(cursor, &parked, struct cursor, entry) {
		if (cursor->token == token && cursor->export_id == export_id)
			found = cursor;
	}
	if (found) {
		list_remove(&found->entry);
		parked_count--;
	}
	pthread_mutex_unlock(&lock);
	return found;
}

static bool has_room(const struct query *query)
{
	return query->request->length - query->reply->length >= WIRE_ENTRY_MAX;
}

static void append(struct query *query, const char *name, struct wire_entry *entry)
{
	entry->name = name;
	entry->name_length = strlen(name);
	query->reply->length += wire_encode_entry(query->buffer + query->reply->length, entry);
}

/* Others may not move their times with each name, and a key changes the names alone. */
static bool has_version(const struct description *directory)
{
	return directory->volume.local &&
	       !(directory->status.stx_attributes & STATX_ATTR_ENCRYPTED);
}

static bool is_wanted(const struct query *query, DIR *directory, const struct dirent *found)
{
	unsigned flags = query->request->flags;

	if ((flags & WIRE_NAMES) && found->d_type != DT_DIR && found->d_type != DT_UNKNOWN)
		return false;
	return !(flags & WIRE_LOCAL) || path_stays_on_mount(dirfd(directory), found->d_name);
}

static void append_found(struct query *query, struct cursor *cursor, const struct dirent *found)
{
	struct wire_entry entry;
	bool wanted;
	int error = 0;

	if (!wire_name_valid(found->d_name, strlen(found->d_name)))
		return;
	wanted = is_wanted(query, cursor->directory, found);
	if (wanted)
		error = describe_entry(query->export, dirfd(cursor->directory),
				       &cursor->description, found->d_name, query->capabilities,
				       &entry.attributes);
	if (error == -ENOENT)
		return;
	if (error || !wanted)
		entry.attributes = (struct wire_attributes){
			.inode = describe_inode(query->export, &cursor->description.volume,
						found->d_ino),
			.mode = DTTOIF(found->d_type),
			.flags = WIRE_TYPE_ONLY,
		};
	append(query, found->d_name, &entry);
}

static int fill(struct query *query, struct cursor *cursor)
{
	bool ended = false;
	int error = 0;

	while (!ended && has_room(query)) {
		const struct dirent *found;

		errno = 0;
		found = readdir(cursor->directory);
		ended = !found;
		if (found)
			append_found(query, cursor, found);
		else
			error = -errno;
	}
	if ((query->capabilities & WIRE_CAN_KEEP) && has_version(&cursor->description))
		query->reply->version = describe_version(dirfd(cursor->directory));
	if (ended)
		destroy(cursor);
	else
		query->reply->position = park(cursor);
	return error;
}

int listing_start(struct query *query, int path_fd, const struct description *directory)
{
	struct cursor *cursor;
	int error;

	if (!S_ISDIR(directory->attributes.mode))
		return -ENOTDIR;
	if ((query->request->flags & WIRE_LOCAL) && !has_version(directory))
		return -EOPNOTSUPP;
	if (!has_room(query))
		return -EINVAL;
	cursor = malloc(sizeof(*cursor));
	if (!cursor)
		return -ENOMEM;
	cursor->export_id = query->export->id;
	cursor->description = *directory;
	cursor->directory = opendir(fd_path(path_fd, "").text);
	if (!cursor->directory) {
		error = -errno;
		free(cursor);
		return error;
	}
	return fill(query, cursor);
}

int listing_continue(struct query *query)
{
	struct cursor *cursor = unpark(query->request->offset, query->export->id);

	return cursor ? fill(query, cursor) : -ECURSORLOST;
}

/* Types only, so that one hung export cannot hold up the list. The cursor is a count. */
int listing_of_exports(struct query *query)
{
	static const uint32_t types[] = {
		[EXPORT_DRIVE] = S_IFREG,
		[EXPORT_TREE] = S_IFDIR,
		[EXPORT_STREAM] = S_IFIFO,
	};
	uint64_t index = 0;

	if (!has_room(query))
		return -EINVAL;
	catalog_for_each(export, query->catalog) {
		struct wire_entry entry = { .attributes = {
						    .inode = describe_inode(export, NULL, 0),
						    .mode = types[export->kind],
						    .flags = WIRE_TYPE_ONLY,
					    } };

		if (!export_opens_to(export, &query->access) ||
		    (export->stream && !(query->request->flags & WIRE_STREAMS)) ||
		    index++ < query->request->offset)
			continue;
		if (!has_room(query)) {
			query->reply->position = index - 1;
			break;
		}
		append(query, export->name, &entry);
	}
	return 0;
}
