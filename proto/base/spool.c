/* Two pages of lines: one fills while the other is printed, with no lock held. */
#include "proto/base/spool.h"

#include <stdio.h>
#include <string.h>

#include "proto/base/cpus.h"

#define FLUSH_PATIENCE_SECONDS 2

struct page {
	char lines[16 * SPOOL_LINE_MAX]; /* each is terminated */
	size_t used;
	unsigned long dropped; /* these came after all of its lines */
};

static struct page pages[2];

static struct {
	pthread_mutex_t lock;
	pthread_cond_t filled, emptied;
	struct page *filling;
	bool busy; /* some line is not yet printed */
	void (*print)(const char *line);
} spool = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, pages };

static struct page *take_page(void)
{
	struct page *page;

	pthread_mutex_lock(&spool.lock);
	page = spool.filling;
	while (!page->used) {
		spool.busy = false;
		pthread_cond_broadcast(&spool.emptied);
		pthread_cond_wait(&spool.filled, &spool.lock);
	}
	spool.filling = &pages[page == pages];
	spool.filling->used = spool.filling->dropped = 0;
	pthread_mutex_unlock(&spool.lock);
	return page;
}

static void *print_pages(void *unused)
{
	for (;;) {
		const struct page *page = take_page();
		char notice[96];

		for (size_t at = 0; at < page->used; at += strlen(page->lines + at) + 1)
			spool.print(page->lines + at);
		if (!page->dropped)
			continue;
		snprintf(notice, sizeof(notice),
			 "the log was not read in time; lines left out: %lu", page->dropped);
		spool.print(notice);
	}
	return NULL;
}

int spool_start(void (*print)(const char *line))
{
	pthread_t thread;

	spool.print = print;
	return thread_start(&thread, "log", CPU_ANY, print_pages, NULL) ?: -pthread_detach(thread);
}

void spool_add(const char *line)
{
	size_t size = strlen(line) + 1;
	struct page *page;

	pthread_mutex_lock(&spool.lock);
	page = spool.filling;
	if (page->dropped || size > sizeof(page->lines) - page->used) {
		page->dropped++;
	} else {
		memcpy(page->lines + page->used, line, size);
		page->used += size;
	}
	spool.busy = true;
	pthread_mutex_unlock(&spool.lock);
	pthread_cond_signal(&spool.filled);
}

void spool_flush(void)
{
	struct timespec limit;

	clock_gettime(CLOCK_MONOTONIC, &limit);
	limit.tv_sec += FLUSH_PATIENCE_SECONDS;
	pthread_mutex_lock(&spool.lock);
	while (spool.busy &&
	       !pthread_cond_clockwait(&spool.emptied, &spool.lock, CLOCK_MONOTONIC, &limit))
		;
	pthread_mutex_unlock(&spool.lock);
}
