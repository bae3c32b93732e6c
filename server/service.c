/* Readiness and the watchdog. A beat passes through every worker, so a stuck one is noticed. */
#include "server/service.h"

#ifdef HAVE_SYSTEMD

#include <systemd/sd-daemon.h>

#include "server/worker.h"

static struct {
	struct server *server;
	uint64_t period; /* 0: nobody watches */
	struct timer timer;
	struct round round;
} pulse;

static void ask_workers(struct task *task)
{
	workers_go_round(pulse.server, &pulse.round);
}

static void beat(struct task *task)
{
	struct loop *loop = &pulse.server->loop;

	if (!pulse.period)
		return;
	sd_notify(false, "WATCHDOG=1");
	loop_set_timer(loop, &pulse.timer, loop->now + pulse.period);
}

void service_start(struct server *server)
{
	uint64_t microseconds;

	pulse.server = server;
	task_init(&pulse.timer.task, ask_workers);
	task_init(&pulse.round.finished, beat);
	if (sd_watchdog_enabled(false, &microseconds) > 0) {
		pulse.period = microseconds * MICROSECOND / 4;
		loop_defer(&server->loop, &pulse.timer.task);
	}
	sd_notify(false, "READY=1");
}

void service_stop(void)
{
	pulse.period = 0;
	task_cancel(&pulse.timer.task);
	sd_notify(false, "STOPPING=1");
}

#else

void service_start(struct server *server)
{
}

void service_stop(void)
{
}

#endif
