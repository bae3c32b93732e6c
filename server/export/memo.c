/* A table of fixed size, where a directory replaces whichever one had its place. */
#include "server/export/memo.h"

#include <pthread.h>

#define PLACE_COUNT 16384

/*
 * One state of one directory: setting an attribute moves the ctime, and a new directory with the
 * same inode number has a later one. A mount may map the IDs in an ACL.
 */
struct memo_key {
	uint64_t export_id, volume, mount, inode, seconds, nanoseconds;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct place {
	struct memo_key key;
	struct memo memo;
} places[PLACE_COUNT];

/* Only a local file system is trusted to move the ctime. */
static struct place *place_for(uint64_t export_id, const struct volume *volume,
			       const struct statx *status, struct memo_key *key)
{
	if (!volume->local || !S_ISDIR(status->stx_mode))
		return NULL;
	*key = (struct memo_key){
		.export_id = export_id,
		.volume = volume->id,
		.mount = status->stx_mnt_id,
		.inode = status->stx_ino,
		.seconds = status->stx_ctime.tv_sec,
		.nanoseconds = status->stx_ctime.tv_nsec,
	};
	return &places[wire_mix(export_id ^ volume->id, key->inode) % PLACE_COUNT];
}

void memo_store(uint64_t export_id, const struct volume *volume, const struct statx *status,
		const struct memo *memo)
{
	struct memo_key key;
	struct place *place = place_for(export_id, volume, status, &key);

	if (!place)
		return;
	pthread_mutex_lock(&lock);
	*place = (struct place){ key, *memo };
	pthread_mutex_unlock(&lock);
}

bool memo_find(uint64_t export_id, const struct volume *volume, const struct statx *status,
	       struct memo *memo)
{
	struct memo_key key;
	const struct place *place = place_for(export_id, volume, status, &key);
	bool found;

	if (!place)
		return false;
	pthread_mutex_lock(&lock);
	found = !memcmp(&place->key, &key, sizeof(key));
	if (found)
		*memo = place->memo;
	pthread_mutex_unlock(&lock);
	return found;
}
