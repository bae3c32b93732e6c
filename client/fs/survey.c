/*
 * Surveys are paid for in names that the server describes. A lookup that they spare earns what it
 * would have cost, and any other lookup a little, so useless surveys stay a small part of the work.
 */
#include "client/fs/survey.h"

#include "client/fs/recall.h"

#define LOOKUP_COST 16
#define DEBT_MAX 4096
/* A directory is surveyed once it has had a lookup for so many of its names. */
#define NAMES_PER_LOOKUP 128
/* More take so long that the first would be out of date before they are used. */
#define NAMES_MAX 65536
#define BYTES_PER_NAME 32 /* of a directory's size, roughly */
#define FETCH_SIZE (256 * KIB)
#define SLOTS_PER_SURVEY 32
/* A listing can hang where a lookup would not. */
#define PATIENCE (50 * MILLISECOND)

struct survey {
	struct call call;
	struct shared_listing *shared;
	struct call *lookup; /* while it waits */
	struct timer patience;
	size_t paid;
};

static bool is_affordable(const struct fs *fs, size_t names)
{
	return names <= NAMES_MAX && fs->survey_debt <= DEBT_MAX && trust_time(fs, 0);
}

bool survey_may_follow(const struct fs *fs, const struct known_directory *known)
{
	return !known->attributes_wanted && is_affordable(fs, known->listing->listing.count);
}

static void earn(struct fs *fs, int64_t names)
{
	assert(lock_held(&fs->tables.lock));
	fs->survey_debt = MAX(fs->survey_debt - names, 0);
}

void survey_count_hit(struct fs *fs)
{
	earn(fs, LOOKUP_COST);
}

static void let_lookup_go(struct task *task)
{
	struct survey *survey = container_of(task, struct survey, patience.task);
	struct call *lookup = survey->lookup;

	survey->lookup = NULL;
	if (lookup)
		call_resume(lookup);
}

static void finish(struct survey *survey)
{
	const struct listing *listing = &survey->shared->listing;
	struct call *call = &survey->call;
	struct fs *fs = call->fs;

	recall_keep(fs, call->node, survey->shared);
	lock_take(&fs->tables.lock);
	if (listing->complete)
		earn(fs, (int64_t)survey->paid - (int64_t)listing->count);
	fs->surveys--;
	shared_listing_release(survey->shared);
	lock_drop(&fs->tables.lock);
	task_cancel(&survey->patience.task);
	let_lookup_go(&survey->patience.task);
	call_destroy(call, call->worker);
}

static void fetched(struct call *call);

static void fetch(struct survey *survey)
{
	struct call *call = &survey->call;

	call->request = request_about(call->node, WIRE_LIST, call->path);
	call->request.flags |= WIRE_LOCAL | WIRE_PLACES;
	call->request.offset = survey->shared->listing.cursor;
	call->request.length = FETCH_SIZE;
	call_send_now(call, fetched);
}

static void fetched(struct call *call)
{
	struct survey *survey = (struct survey *)call;
	struct listing *listing = &survey->shared->listing;
	uint64_t asked_at = MAX(survey->shared->asked_at, call->request.submitted_at);

	if (call->request.error || listing_absorb(listing, &call->request, asked_at) ||
	    listing->complete || !listing->of_one_version || listing->count > NAMES_MAX)
		finish(survey);
	else
		fetch(survey);
}

/* Returns for how many names it has paid, or 0 if no survey is due. */
static size_t pay_if_due(struct fs *fs, const struct node *node, uint64_t now)
{
	struct known_directory *known = recall_directory(fs, node);
	const struct shared_listing *kept = known ? known->listing : NULL;
	size_t names;

	earn(fs, 1);
	if (!known || !(known->attributes.flags & WIRE_SETTLED) ||
	    recall_is_current(fs, known->surveyed_at, now) ||
	    (kept && !kept->names_only && recall_is_current(fs, kept->asked_at, now)))
		return 0;
	names = MAX(kept ? kept->listing.count : known->attributes.size / BYTES_PER_NAME, 1);
	if ((size_t)++known->lookups * NAMES_PER_LOOKUP < names)
		return 0;
	known->attributes_wanted = true;
	if (!is_affordable(fs, names) || fs->surveys > fs->cache.slots.count / SLOTS_PER_SURVEY)
		return 0;
	known->surveyed_at = now;
	known->lookups = 0;
	earn(fs, -(int64_t)(names + LOOKUP_COST));
	return names;
}

static struct survey *create(struct call *lookup, uint64_t now)
{
	struct survey *survey = call_create(lookup->worker, &(struct caller){}, sizeof(*survey),
					    lookup->node, NULL);

	if (survey && !(survey->shared = shared_listing_create(now, false))) {
		call_destroy(&survey->call, lookup->worker);
		return NULL;
	}
	return survey;
}

bool survey_start(struct call *lookup, call_step *then)
{
	struct fs *fs = lookup->fs;
	uint64_t now = clock_now();
	struct survey *survey;
	size_t paid;

	lock_take(&fs->tables.lock);
	paid = pay_if_due(fs, lookup->node, now);
	lock_drop(&fs->tables.lock);
	survey = paid ? create(lookup, now) : NULL;
	if (!survey)
		return false;
	fs->surveys++;
	survey->paid = paid;
	survey->lookup = lookup;
	call_suspend(lookup, then);
	task_init(&survey->patience.task, let_lookup_go);
	loop_set_timer(&lookup->worker->loop, &survey->patience, now + PATIENCE);
	fetch(survey);
	return true;
}
