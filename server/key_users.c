/* A table of keys and hosts. A report works on a copy, so that no worker waits for it. */
#include "server/key_users.h"

#include <pthread.h>
#include <stdio.h>

#include "proto/base/address.h"
#include "proto/stats/figures.h"

struct use {
	struct key key;
	struct address_text host;
};

struct user {
	struct use use;
	unsigned connections;
	UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct user *users;

static struct use use_of(const struct key *key, const char *host)
{
	struct use use = { *key };

	snprintf(use.host.text, sizeof(use.host.text), "%s", host);
	return use;
}

static struct user *find(const struct use *use)
{
	struct user *user;

	HASH_FIND(hh, users, use, sizeof(*use), user);
	return user;
}

bool key_users_add(const struct key *key, const char *host)
{
	struct use use = use_of(key, host);
	struct user *user;

	pthread_mutex_lock(&lock);
	user = find(&use);
	if (!user && (user = calloc(1, sizeof(*user)))) {
		user->use = use;
		HASH_ADD(hh, users, use, sizeof(use), user);
	}
	if (user)
		user->connections++;
	pthread_mutex_unlock(&lock);
	return user;
}

void key_users_remove(const struct key *key, const char *host)
{
	struct use use = use_of(key, host);
	struct user *user;

	pthread_mutex_lock(&lock);
	user = find(&use);
	if (user && !--user->connections) {
		HASH_DEL(users, user);
		free(user);
	}
	pthread_mutex_unlock(&lock);
}

static struct user *copy_users(const struct use *asker, size_t *count)
{
	struct user *copies;

	*count = 0;
	pthread_mutex_lock(&lock);
	copies = calloc(HASH_COUNT(users) + 1, sizeof(*copies));
	for (const struct user *user = users; copies && user; user = user->hh.next) {
		copies[*count] = *user;
		copies[*count].connections -= !memcmp(&user->use, asker, sizeof(*asker));
		*count += copies[*count].connections > 0;
	}
	pthread_mutex_unlock(&lock);
	return copies;
}

static int by_host(const void *one, const void *other)
{
	return strverscmp(((const struct user *)one)->use.host.text,
			  ((const struct user *)other)->use.host.text);
}

static void report_ring(struct figures *figures, const struct keyring *ring,
			const struct user *copies, size_t count)
{
	for (unsigned i = 0; i < ring->count; i++) {
		struct key_row *row = figures_add_key(figures, ring->paths[i], false);

		for (const struct user *user = copies; row && user < copies + count; user++) {
			if (!key_equal(&user->use.key, &ring->keys[i]))
				continue;
			row->hosts++;
			row->connections += user->connections;
			key_row_list(row, user->use.host.text);
		}
	}
}

void key_users_report(struct figures *figures, const struct catalog *catalog,
		      const struct key *asker_key, const char *asker_host)
{
	struct use asker = use_of(asker_key, asker_host);
	size_t count;
	struct user *copies = copy_users(&asker, &count);

	if (!copies)
		return;
	qsort(copies, count, sizeof(*copies), by_host);
	report_ring(figures, &catalog->keys, copies, count);
	catalog_for_each(export, catalog)
		report_ring(figures, &export->keys, copies, count);
	free(copies);
}
