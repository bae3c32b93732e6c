/* Counts the cores that may be used, and starts pinned threads. */
#include "proto/base/cpus.h"

#include <math.h>
#include <signal.h>
#include <time.h>

#include "proto/base/cgroup.h"
#include "proto/base/clock.h"

#define DEFAULT_SPIN (50 * MICROSECOND)

unsigned cpus_usable(void)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return 1;
	return (unsigned)fmax(1, fmin(CPU_COUNT(&allowed), cgroup_cpu_quota()));
}

uint64_t cpus_time_used(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * SECOND + used.tv_nsec;
}

/* With one core's worth of time, spinning only takes it from the work that we wait for. */
uint64_t cpus_default_spin(void)
{
	return cpus_usable() > 1 ? DEFAULT_SPIN : 0;
}

int cpus_pick(const cpu_set_t *set, unsigned index)
{
	index %= CPU_COUNT(set);
	for (int cpu = 0;; cpu++) {
		if (CPU_ISSET(cpu, set) && !index--)
			return cpu;
	}
}

static cpu_set_t only_core(int cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	return only;
}

int thread_start(pthread_t *thread, const char *name, int cpu, void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	sigset_t all;
	int error;

	pthread_attr_init(&attributes);
	sigfillset(&all);
	/* A fault that is blocked passes its handler by. */
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	sigdelset(&all, SIGILL);
	sigdelset(&all, SIGFPE);
	pthread_attr_setsigmask_np(&attributes, &all);
	if (cpu != CPU_ANY) {
		cpu_set_t only = only_core(cpu);

		pthread_attr_setaffinity_np(&attributes, sizeof(only), &only);
	}
	error = pthread_create(thread, &attributes, run, argument);
	if (!error)
		pthread_setname_np(*thread, name);
	pthread_attr_destroy(&attributes);
	return -error;
}

void thread_pin(pthread_t thread, int cpu)
{
	cpu_set_t only = only_core(cpu);

	pthread_setaffinity_np(thread, sizeof(only), &only);
}
