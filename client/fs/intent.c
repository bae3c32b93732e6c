/* A small table of what each thread did last. */
#include "client/fs/intent.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/fs/call.h"

/* From one of our replies to the kernel's next request; the server's time is no part of these. */
#define RETRY_LIFE SECOND
#define LOOKUP_LIFE (5 * MILLISECOND)
#define RETRY_LOOKUPS_MAX 1024

/*
 * A wrong guess fetches a file for nothing, as it would each time for a program that stats first.
 */
#define DISTRUST 256

/* Some kernels wait a tick before they show a thread that has only just gone to sleep. */
#define SLOW_LOOK (2 * MILLISECOND)
#define BLIND_TIME (100 * SLOW_LOOK)

/* A thread may have any of so many places. One amid a retry expires late, so it keeps its place. */
#define PLACES 16

/* Returns with the lock held. */
static struct opener *lock_opener(struct intents *intents, pid_t thread)
{
	struct opener *oldest = NULL;

	pthread_mutex_lock(&intents->lock);
	for (unsigned i = 0; i < PLACES; i++) {
		struct opener *opener =
			&intents->openers[(thread + i) % ARRAY_SIZE(intents->openers)];

		if (opener->thread == thread)
			return opener;
		if (!oldest || opener->expires_at < oldest->expires_at)
			oldest = opener;
	}
	*oldest = (struct opener){ .thread = thread,
				   .expires_at = clock_now(),
				   .opened = oldest->opened };
	return oldest;
}

/* Puts @opened in the place of the lookup that was kept. */
static void unlock_opener(struct intents *intents, struct opener *opener, struct call *opened)
{
	struct call *dropped = opener->opened;

	opener->opened = opened;
	pthread_mutex_unlock(&intents->lock);
	if (dropped)
		call_release(dropped);
}

enum intent intent_of_lookup(struct intents *intents, pid_t thread, uint64_t subject, uint64_t now)
{
	struct opener *opener = lock_opener(intents, thread);
	enum intent intent = INTENT_UNKNOWN;

	/*
	 * A retry may never reach OPEN. Once at its file, it can only look that up again, which it
	 * does for as long as other threads find other versions.
	 */
	opener->retrying &= now < opener->expires_at &&
			    (!opener->files_found || (opener->files_found < RETRY_LOOKUPS_MAX &&
						      subject == opener->subject));
	opener->subject = subject;
	opener->refused = NULL;
	if (opener->retrying)
		intent = INTENT_RETRY;
	else if (opener->distrust)
		opener->distrust--;
	else if (opener->opens_its_lookups && thread && now >= intents->blind_until)
		intent = INTENT_LIKELY;
	unlock_opener(intents, opener, NULL);
	return intent;
}

bool syscall_opens_to_read(const char *text)
{
	const unsigned long unusual =
		O_ACCMODE | O_CREAT | O_TRUNC | O_PATH | O_DIRECTORY | O_DIRECT | O_NOATIME;
	unsigned long words[4]; /* the call's number, and its first arguments */
	char *end;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++, text = end) {
		words[i] = strtoul(text, &end, 0);
		if (end == text)
			return false;
	}
	return words[0] == SYS_openat && !(words[3] & unusual);
}

static void close_kept(uint64_t kept)
{
	if (kept)
		close((int)kept);
}

void intents_close_files(struct intents *intents)
{
	for (size_t i = 0; i < ARRAY_SIZE(intents->syscall_files); i++)
		close_kept(atomic_exchange(&intents->syscall_files[i], 0));
}

/* Opening the file costs twice what reading it does. Whoever uses a kept one takes it out. */
static bool read_syscall(struct intents *intents, pid_t thread, char *text, size_t size)
{
	_Atomic uint64_t *place =
		&intents->syscall_files[thread % ARRAY_SIZE(intents->syscall_files)];
	uint64_t kept = atomic_exchange(place, 0);
	int fd = (int)kept;
	ssize_t length = (pid_t)(kept >> 32) == thread ? pread(fd, text, size - 1, 0) : -1;

	if (length <= 0) { /* even under the same number, it may be a new thread */
		close_kept(kept);
		snprintf(text, size, "/proc/%d/syscall", thread);
		fd = open(text, O_RDONLY | O_CLOEXEC);
		if (fd < 0)
			return false;
		length = read(fd, text, size - 1);
	}
	close_kept(atomic_exchange(place, (uint64_t)thread << 32 | fd));
	text[MAX(length, 0)] = '\0';
	return length > 0;
}

bool intent_confirm(struct intents *intents, pid_t thread)
{
	uint64_t start = clock_now();
	struct opener *opener;
	char text[256];
	bool seen = read_syscall(intents, thread, text, sizeof(text));

	if (clock_now() > start + SLOW_LOOK)
		intents->blind_until = start + BLIND_TIME;
	if (seen && syscall_opens_to_read(text))
		return true;
	/* It may just not have had the processor to go to sleep with. */
	if (seen && !strcmp(text, "running\n"))
		return false;
	opener = lock_opener(intents, thread);
	opener->distrust = DISTRUST;
	unlock_opener(intents, opener, NULL);
	return false;
}

void intent_looked_up(struct intents *intents, pid_t thread, const struct inode *inode,
		      struct call *opened)
{
	struct opener *opener = lock_opener(intents, thread);

	opener->retrying &= inode != NULL;
	opener->files_found += opened != NULL;
	opener->looked_up = inode;
	opener->expires_at = clock_now() + (opener->retrying ? RETRY_LIFE : LOOKUP_LIFE);
	unlock_opener(intents, opener, opened);
}

enum attempt intent_take(struct intents *intents, pid_t thread, const struct inode *inode,
			 struct call **opened, uint64_t now)
{
	struct opener *opener = lock_opener(intents, thread);
	enum attempt attempt = ATTEMPT_FIRST;

	*opened = NULL;
	if (now < opener->expires_at && opener->looked_up == inode && opener->opened) {
		*opened = opener->opened;
		opener->opened = NULL;
	} else if (now < opener->expires_at && opener->refused == inode) {
		attempt = ATTEMPT_SAME_INODE;
	}
	opener->opens_its_lookups |= opener->looked_up == inode && !opener->retrying;
	opener->retrying = false;
	opener->refused = opener->looked_up = NULL;
	unlock_opener(intents, opener, NULL);
	return attempt;
}

void intent_refused(struct intents *intents, pid_t thread, const struct inode *inode)
{
	struct opener *opener = lock_opener(intents, thread);

	opener->retrying = true;
	opener->files_found = 0;
	opener->refused = inode;
	opener->expires_at = clock_now() + RETRY_LIFE;
	unlock_opener(intents, opener, NULL);
}

/* Returns with the lock held if it finds one. */
static struct opener *lock_overdue(struct intents *intents, uint64_t now)
{
	pthread_mutex_lock(&intents->lock);
	for (size_t i = 0; i < ARRAY_SIZE(intents->openers); i++) {
		if (intents->openers[i].opened && intents->openers[i].expires_at <= now)
			return &intents->openers[i];
	}
	pthread_mutex_unlock(&intents->lock);
	return NULL;
}

bool intents_overdue(struct intents *intents, uint64_t now)
{
	bool found = lock_overdue(intents, now);

	if (found)
		pthread_mutex_unlock(&intents->lock);
	return found;
}

void intents_expire(struct intents *intents, uint64_t now)
{
	struct opener *opener;

	while ((opener = lock_overdue(intents, now)))
		unlock_opener(intents, opener, NULL);
}
