/* Fills LIST replies, and keeps the cursors of unfinished listings. */
#include "server/export/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/list.h"
#include "server/export/fd_path.h"
#include "server/export/order.h"
#include "server/export/path.h"

/* Of the sorted names of all parked cursors. */
#define PARKED_SIZE_MAX (192 * MIB)

struct cursor {
	struct list entry;
	uint64_t token, export_id, parked_at;
	struct order order;
	struct description description;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list parked = { &parked, &parked }; /* oldest first */
static unsigned parked_count, parked_limit;
static size_t parked_size;

void listings_init(unsigned cursor_limit)
{
	parked_limit = cursor_limit;
}

static void destroy(struct cursor *cursor)
{
	order_close(&cursor->order);
	free(cursor);
}

static void take_out(struct cursor *cursor)
{
	list_remove(&cursor->entry);
	parked_count--;
	parked_size -= cursor->order.sorted.size;
}

void listings_expire(uint64_t before)
{
	struct cursor *cursor;

	do {
		pthread_mutex_lock(&lock);
		/* NOLINTNEXTLINE(*unix.Malloc): a freed cursor has left the list */
		cursor = list_first(&parked, struct cursor, entry);
		if (cursor && (cursor->parked_at < before || parked_count > parked_limit ||
			       parked_size > PARKED_SIZE_MAX))
			take_out(cursor);
		else
			cursor = NULL;
		pthread_mutex_unlock(&lock);
		if (cursor)
			destroy(cursor);
	} while (cursor);
}

/* The token is random, so that one from before a restart finds nothing. */
static uint64_t park(struct cursor *cursor)
{
	uint64_t token;

	arc4random_buf(&token, sizeof(token));
	token |= WIRE_CURSOR_BIT;
	cursor->token = token;
	cursor->parked_at = clock_now();
	pthread_mutex_lock(&lock);
	list_append(&parked, &cursor->entry);
	parked_count++;
	parked_size += cursor->order.sorted.size;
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
	if (found)
		take_out(found);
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

static bool is_wanted(const struct query *query, int directory, const struct found_name *found)
{
	unsigned flags = query->request->flags;

	if ((flags & WIRE_NAMES) && found->type != DT_DIR && found->type != DT_UNKNOWN)
		return false;
	return !(flags & WIRE_LOCAL) || path_stays_on_mount(directory, found->name);
}

static void append_found(struct query *query, struct cursor *cursor, const struct found_name *found)
{
	int directory = dirfd(cursor->order.directory), error = 0;
	bool wanted = is_wanted(query, directory, found);
	struct wire_entry entry = { .place = found->place };

	if (wanted)
		error = describe_entry(query->export, directory, &cursor->description, found->name,
				       query->capabilities, &entry.attributes);
	if (error == -ENOENT)
		return;
	if (error || !wanted)
		entry.attributes = (struct wire_attributes){
			.inode = describe_inode(query->export, &cursor->description.volume,
						found->inode),
			.mode = DTTOIF(found->type),
			.flags = WIRE_TYPE_ONLY,
		};
	append(query, found->name, &entry);
}

static int fill(struct query *query, struct cursor *cursor)
{
	struct found_name found;
	int result = 1;

	while (has_room(query) && (result = order_next(&cursor->order, &found)) > 0)
		append_found(query, cursor, &found);
	if ((query->capabilities & WIRE_CAN_KEEP) && has_version(&cursor->description))
		query->reply->version = describe_version(dirfd(cursor->order.directory));
	if (result > 0)
		query->reply->position = park(cursor);
	else
		destroy(cursor);
	return MIN(result, 0);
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
	error = order_open(&cursor->order, fd_path(path_fd, "").text,
			   query->request->flags & WIRE_PLACES, query->request->offset);
	if (error) {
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

/* Types only, so that one hung export cannot hold up the list. */
static int sort_exports(const struct query *query, struct sorted_names *sorted)
{
	static const unsigned char types[] = {
		[EXPORT_DRIVE] = DT_REG,
		[EXPORT_TREE] = DT_DIR,
		[EXPORT_STREAM] = DT_FIFO,
	};
	int error = 0;

	sorted_begin(sorted, query->request->offset);
	catalog_for_each(export, query->catalog) {
		struct found_name found = { describe_inode(export, NULL, 0), 0, types[export->kind],
					    export->name };

		if (!error && export_opens_to(export, &query->access) &&
		    (!export->stream || (query->request->flags & WIRE_STREAMS)))
			error = sorted_add(sorted, &found, SIZE_MAX);
	}
	sorted_finish(sorted);
	return error;
}

/* The cursor is a place. */
int listing_of_exports(struct query *query)
{
	struct sorted_names sorted;
	struct found_name found = {};
	int error;

	if (!has_room(query))
		return -EINVAL;
	error = sort_exports(query, &sorted);
	while (!error && has_room(query) && sorted_next(&sorted, &found)) {
		struct wire_entry entry = {
			{ .inode = found.inode,
			  .mode = DTTOIF(found.type),
			  .flags = WIRE_TYPE_ONLY },
			.place = query->request->flags & WIRE_PLACES ? found.place : 0,
		};

		append(query, found.name, &entry);
	}
	query->reply->position = sorted.next < sorted.count ? found.place : 0;
	sorted_reset(&sorted);
	return error;
}
