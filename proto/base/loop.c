/* The event loop. A turn is: sleep or spin, descriptors, pollers, timers, deferred tasks. */
#include "proto/base/loop.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Spinning stops after this many waits in a row that outlasted it. */
#define SPIN_CREDIT_MAX 3
/* Two yields this long, this close together, went to a thread that wants the core for itself. */
#define LONG_YIELD MILLISECOND
#define LONG_YIELD_SPACING (10 * MILLISECOND)
#define SPIN_BAR (200 * MILLISECOND)

void task_init(struct task *task, void (*run)(struct task *task))
{
	list_init(&task->entry);
	task->run = run;
}

void task_cancel(struct task *task)
{
	list_remove(&task->entry);
}

void loop_defer(struct loop *loop, struct task *task)
{
	if (!list_linked(&task->entry))
		list_append(&loop->tasks, &task->entry);
}

void loop_post(struct loop *loop, struct task *task)
{
	pthread_mutex_lock(&loop->mail_lock);
	if (list_empty(&loop->mail))
		eventfd_write(loop->mailbox.fd, 1);
	if (!list_linked(&task->entry))
		list_append(&loop->mail, &task->entry);
	pthread_mutex_unlock(&loop->mail_lock);
}

/* One at a time under the lock, because another thread may post the same task again. */
static void read_mail(struct watch *watch, uint32_t events)
{
	struct loop *loop = container_of(watch, struct loop, mailbox);
	struct task *task;
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	do {
		pthread_mutex_lock(&loop->mail_lock);
		task = list_pop(&loop->mail, struct task, entry);
		pthread_mutex_unlock(&loop->mail_lock);
		if (task)
			task->run(task);
	} while (task);
}

void loop_set_timer(struct loop *loop, struct timer *timer, uint64_t due)
{
	struct list *before = &loop->timers;

	task_cancel(&timer->task);
	timer->due = due;
	list_for_each(other, &loop->timers, struct timer, task.entry) {
		if (other->due > due) {
			before = &other->task.entry;
			break;
		}
	}
	list_append(before, &timer->task.entry);
}

int loop_watch(struct loop *loop, struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };
	int operation = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (events == watch->events)
		return 0;
	if (epoll_ctl(loop->epoll_fd, operation, watch->fd, &event))
		return -errno;
	watch->events = events;
	for (int i = 0; !events && i < loop->event_count; i++) {
		if (loop->events[i].data.ptr == watch)
			loop->events[i].data.ptr = NULL;
	}
	return 0;
}

void loop_add_poller(struct loop *loop, struct poller *poller)
{
	if (!list_linked(&poller->entry))
		list_append(&loop->pollers, &poller->entry);
}

static bool run_tasks(struct loop *loop)
{
	bool worked = !list_empty(&loop->tasks);
	struct task *task;

	while ((task = list_pop(&loop->tasks, struct task, entry)))
		task->run(task);
	return worked;
}

static bool run_pollers(struct loop *loop)
{
	struct poller *poller;
	struct list round;
	bool worked = false;

	list_init(&round);
	list_splice(&round, &loop->pollers);
	while ((poller = list_pop(&round, struct poller, entry))) {
		list_append(&loop->pollers, &poller->entry);
		worked |= poller->poll(poller);
	}
	return worked;
}

static void expire_timers(struct loop *loop)
{
	list_for_each_safe(timer, &loop->timers, struct timer, task.entry) {
		if (timer->due > loop->now)
			break;
		list_move_last(&loop->tasks, &timer->task.entry);
	}
}

static uint64_t next_timer(struct loop *loop)
{
	struct timer *timer = list_first(&loop->timers, struct timer, task.entry);

	return timer ? timer->due : NEVER;
}

uint64_t loop_settle(struct loop *loop)
{
	bool worked = run_tasks(loop);
	struct poller *poller;

	while (!worked && (poller = list_pop(&loop->pollers, struct poller, entry))) {
		/* What arrived before the arming wakes nobody, so look once more. */
		poller->arm(poller);
		worked = poller->poll(poller) || !list_empty(&loop->tasks);
	}
	return worked ? 0 : next_timer(loop);
}

static int milliseconds_until(uint64_t due, uint64_t now)
{
	if (due == NEVER)
		return -1;
	return due <= now ? 0 : (int)MIN(howmany(due - now, MILLISECOND), INT_MAX);
}

static void note_work(struct loop *loop)
{
	if (loop->now - loop->worked_at < loop->spin_limit)
		loop->spin_credit = MIN(loop->spin_credit + 1, SPIN_CREDIT_MAX);
	else if (loop->spin_credit)
		loop->spin_credit--;
	loop->worked_at = loop->now = clock_now();
}

void loop_relax(struct loop *loop, uint64_t duration)
{
	loop->spin_barred_until = MAX(loop->spin_barred_until, loop->now + duration);
}

/*
 * Whoever we wait for may need this very core. But on a busy one, a thread that yields waits out
 * a whole time slice, where one that sleeps is woken at once; so there we stop spinning for a
 * while.
 */
static void spin(struct loop *loop)
{
	uint64_t back;

	counter_add(&loop->spins, 1);
	sched_yield();
	back = clock_now();
	if (back - loop->now < LONG_YIELD)
		return;
	if (loop->now < loop->long_yield_at + LONG_YIELD_SPACING)
		loop_relax(loop, SPIN_BAR);
	loop->long_yield_at = back;
}

void loop_turn(struct loop *loop, uint64_t deadline)
{
	bool spinning = loop->spin_credit && !loop->drive_reads &&
			loop->now - loop->worked_at < loop->spin_limit &&
			loop->now >= loop->spin_barred_until;
	bool worked = run_tasks(loop);
	int timeout = 0;

	if (deadline && !spinning && !worked && next_timer(loop) > loop->now) {
		uint64_t due = loop_settle(loop);

		timeout = milliseconds_until(MIN(due, deadline), clock_now());
		counter_add(&loop->sleeps, timeout != 0);
	}
	loop->event_count =
		epoll_wait(loop->epoll_fd, loop->events, ARRAY_SIZE(loop->events), timeout);
	loop->now = clock_now();

	for (int i = 0; i < loop->event_count; i++) {
		struct watch *watch = loop->events[i].data.ptr;

		if (watch)
			watch->ready(watch, loop->events[i].events);
		worked = true;
	}
	worked |= run_pollers(loop);
	/* An interrupted wait has seen no events, and a timer would take that for silence. */
	if (loop->event_count >= 0)
		expire_timers(loop);
	loop->event_count = 0;
	worked |= run_tasks(loop);

	if (worked)
		note_work(loop);
	else if (spinning && deadline)
		spin(loop);
}

void loop_run(struct loop *loop)
{
	while (!loop->stopping)
		loop_turn(loop, NEVER);
}

void loop_stop(struct loop *loop)
{
	loop->stopping = true;
	eventfd_write(loop->mailbox.fd, 1);
}

int loop_init(struct loop *loop, uint64_t spin_limit)
{
	int error;

	*loop = (struct loop){
		.now = clock_now(),
		.spin_limit = spin_limit,
		.mailbox.ready = read_mail,
		.mail_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	list_init(&loop->tasks);
	list_init(&loop->timers);
	list_init(&loop->pollers);
	list_init(&loop->mail);

	loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (loop->epoll_fd < 0)
		return -errno;
	loop->mailbox.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	error = loop->mailbox.fd < 0 ? -errno : loop_watch(loop, &loop->mailbox, EPOLLIN);
	if (error)
		loop_destroy(loop);
	return error;
}

void loop_destroy(struct loop *loop)
{
	run_tasks(loop);
	close(loop->mailbox.fd);
	close(loop->epoll_fd);
}
