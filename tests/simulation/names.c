/*
 * Names come, go and turn into symlinks, and their directory is closed or replaced, while callers
 * open, stat and list. Whatever the mount remembers, an open or a listing shows the present, and a
 * stat what was so within attr_timeout.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/simulation/files.h"
#include "tests/simulation/kernel.h"
#include "tests/simulation/mount.h"
#include "tests/simulation/process.h"
#include "tests/support/scratch.h"
#include "tests/unit/unit.h"

#define FOLDER "live/" MODEL_DIRECTORY
#define TARGETS 2 /* the first names, which are never symlinks */
#define STATES_MAX 120
#define CALLS_PER_CALLER 80
#define LONGEST_STALL (2 * MILLISECOND)
/* The kernel counts a timeout from when it takes the reply in. */
#define REPLY_DELAY_MAX (60 * MILLISECOND)

/* A stamp is an mtime, and a file's one byte. Each is used once, and 0 is a missing name. */
static struct state {
	uint64_t since;
	int stamps[MODEL_NAMES_MAX + 1]; /* the last is the directory's */
	unsigned leads_to[MODEL_NAMES_MAX];
	bool closed[2]; /* the root and the directory, to all but the owner */
} states[STATES_MAX], *present;

static struct {
	uint64_t attr_timeout, negative_timeout, settling_time, longest_pause;
	unsigned callers_left;
	bool callers_seen;
	int stamp;
} scene;

static void set_stamp(const char *path, int stamp)
{
	struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, { stamp } };

	assert_false(utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW));
}

static void make_name(unsigned name)
{
	char path[32], stamp = (char)present->stamps[name];

	snprintf(path, sizeof(path), FOLDER "/%u", name);
	unlink(path);
	if (!stamp)
		return;
	if (present->leads_to[name] == name)
		scratch_write(path, &stamp, 1, 0644);
	else
		assert_false(
			symlink((char[]){ (char)('0' + present->leads_to[name]), '\0' }, path));
	set_stamp(path, present->stamps[name]);
}

static void choose_name(unsigned name)
{
	present->stamps[name] = chance_one_in(4) ? 0 : ++scene.stamp;
	present->leads_to[name] =
		name < TARGETS || chance_one_in(4) ? name : chance_between(0, TARGETS - 1);
	make_name(name);
}

static void empty_folder(void)
{
	char path[32];

	for (unsigned name = 0; name < MODEL_NAMES_MAX; name++) {
		snprintf(path, sizeof(path), FOLDER "/%u", name);
		unlink(path);
	}
}

static void replace_folder(void)
{
	empty_folder();
	rmdir(FOLDER);
	assert_false(mkdir(FOLDER, 0755));
	for (unsigned name = 0; name < MODEL_NAMES_MAX; name++)
		choose_name(name);
}

/* Each change gives the directory a new mtime, however coarse this machine's clock is. */
static void finish_change(void)
{
	assert_false(chmod("live", present->closed[0] ? 0700 : 0755) ||
		     chmod(FOLDER, present->closed[1] ? 0700 : 0755));
	set_stamp(FOLDER, present->stamps[MODEL_NAMES_MAX] = ++scene.stamp);
	present->since = clock_now();
	mount_note_change(scene.settling_time);
}

static void change_on(void *unused)
{
	while (scene.callers_left && scene.stamp < UINT8_MAX - 2 * MODEL_NAMES_MAX) {
		present[1] = *present;
		present++;
		if (chance_one_in(10))
			replace_folder();
		else if (chance_one_in(5))
			present->closed[chance_one_in(2)] ^= true;
		else
			choose_name(chance_between(0, MODEL_NAMES_MAX - 1));
		finish_change();
		if (chance_one_in(4))
			kernel_shrink();
		if (present == states + STATES_MAX - 1)
			break;
		process_sleep(2 * REPLY_DELAY_MAX + chance_between(0, 10 * scene.longest_pause));
	}
}

/* Whether @name had @stamp at some time since @lag before @start. */
static bool was_so(unsigned name, int64_t stamp, uint64_t start, uint64_t lag)
{
	lag += lag ? REPLY_DELAY_MAX : 0;
	for (const struct state *state = present; state >= states; state--) {
		if (state->stamps[name] == stamp)
			return true;
		if (state->since + lag < start)
			break;
	}
	return false;
}

static bool may_be_missing(unsigned name, uint64_t start)
{
	return was_so(name, 0, start, scene.negative_timeout);
}

/* Whether the rest of @result is to be judged. A call that a change overlaps proves nothing. */
static bool is_admitted(const struct credentials *who, int result, uint64_t start)
{
	bool closed = !who->owner && (present->closed[0] || present->closed[1]);

	if (present->since >= start)
		return false;
	assert((result < 0 || !closed) && "an open got past the server's permissions");
	return !closed;
}

static void check_open(const struct credentials *who, unsigned name)
{
	uint64_t start = clock_now();
	struct open_file file;
	int result = kernel_open(who, name, NULL, &file);
	bool judged = is_admitted(who, result, start);
	unsigned target = present->leads_to[name];
	int expected = present->stamps[name] ? present->stamps[target] : 0;
	char byte;

	if (judged && result == -ENOENT)
		assert((may_be_missing(name, start) || may_be_missing(target, start)) &&
		       "a file that was there did not open");
	else if (judged)
		assert(!result && "an open failed for no reason");
	if (result)
		return;
	if (kernel_read(who, &file, &byte, 1, 0) == 1 && judged)
		assert((uint8_t)byte == expected && "an open got a file that was gone");
	kernel_close(who, &file);
}

static void check_list(const struct credentials *who)
{
	uint64_t start = clock_now();
	const struct state *before = present;
	int result = kernel_list(who), names = 0;

	for (unsigned name = 0; name < MODEL_NAMES_MAX; name++) {
		int one = 1 << name * MODEL_COUNT_BITS;

		names |= present->stamps[name] ? one : 0;
		if (result >= 0 && present->stamps[name] &&
		    present->stamps[name] == before->stamps[name])
			assert(result / one % (1 << MODEL_COUNT_BITS) == 1 &&
			       "a name that stayed was not listed once");
	}
	if (is_admitted(who, result, start))
		assert(result == names && "a listing did not show the present");
}

static void check_stat(const struct credentials *who, unsigned name)
{
	uint64_t start = clock_now();
	int64_t result = kernel_lstat(who, name);

	if (result == -ENOENT)
		assert(may_be_missing(name, start) && "a name was missing for too long");
	else if (result >= 0)
		assert(was_so(name, result, start, scene.attr_timeout ?: 1) &&
		       "a stat lagged too far");
	else
		assert(!who->owner || present->since >= start);
}

static void call_on(void *thread)
{
	struct credentials who = { scene.callers_seen ? (pid_t)(intptr_t)thread : 0,
				   !chance_one_in(3) };

	for (unsigned i = 0; i < CALLS_PER_CALLER; i++) {
		if (chance_one_in(8))
			check_list(&who);
		else if (chance_one_in(2))
			check_stat(&who, chance_between(0, MODEL_NAMES_MAX));
		else
			check_open(&who, chance_between(0, MODEL_NAMES_MAX - 1));
		process_sleep(chance_between(0, scene.longest_pause));
	}
	if (!--scene.callers_left)
		kernel_shrink();
}

static void start_all(void *unused)
{
	for (intptr_t thread = 1; thread <= scene.callers_left; thread++)
		process_start(call_on, (void *)(thread + 1));
	process_start(change_on, NULL);
}

PROPERTY(what_is_remembered_of_names_misleads_no_open_and_no_stat_for_long, 60)
{
	static const unsigned milliseconds[] = { 0, 20, 300, 1000, 600000 };
	unsigned attributes = milliseconds[chance_between(0, 4)];
	unsigned missing = chance_one_in(2) ? 0 : milliseconds[chance_between(1, 4)];
	char options[80];

	world_begin();
	scene = (typeof(scene)){ attributes * MILLISECOND,
				 missing * MILLISECOND,
				 .settling_time = chance_one_in(2) ? 0 : REPLY_DELAY_MAX,
				 .longest_pause = 10 * MILLISECOND << chance_between(0, 4),
				 .callers_left = chance_between(1, 4),
				 .callers_seen = !chance_one_in(3) };
	present = states;
	*present = (struct state){};
	files_prepare();
	mkdir("live", 0755);
	replace_folder();
	finish_change();
	present->since = 0;
	snprintf(options, sizeof(options), "attr_timeout=%.3f,negative_timeout=%.3f",
		 attributes / 1000.0, missing / 1000.0);
	mount_run(options, start_all, LONGEST_STALL);
	empty_folder();
}
