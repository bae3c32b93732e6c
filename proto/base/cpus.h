/* How much processor this process really has, and threads that keep to it. */
#pragma once

#include <pthread.h>
#include <sched.h>

#include "proto/base/macros.h"

#define CPU_ANY (-1)

/* Whole cores that the cpuset and the cgroup's CPU quota allow; 1 at least. */
unsigned cpus_usable(void);

/* How long all threads of this process have run, in nanoseconds. */
uint64_t cpus_time_used(void);

/* How long a worker should spin before it sleeps, unless the user says otherwise. */
uint64_t cpus_default_spin(void);

/* The @index-th core of @set, going round. @set must not be empty. */
int cpus_pick(const cpu_set_t *set, unsigned index);

/* Starts a thread with all signals but faults blocked, pinned to @cpu unless that is CPU_ANY. */
int thread_start(pthread_t *thread, const char *name, int cpu, void *(*run)(void *),
		 void *argument);
/* The thread stays where it is if the cpuset has lost @cpu. */
void thread_pin(pthread_t thread, int cpu);
