/* Coroutines, which timers on a loop of their own resume. */
#include "tests/simulation/process.h"

#include <stdlib.h>
#include <ucontext.h>

#include "tests/support/chance.h"

#define STACK_SIZE (256 * KIB)
#define END_LIMIT (600 * SECOND)

struct process {
	struct timer timer; /* its task is on the parked list meanwhile */
	ucontext_t context;
	void (*run)(void *argument);
	void *argument;
	char stack[STACK_SIZE];
};

static struct loop loop;
static struct list parked;
static ucontext_t scheduler;
static struct process *current;
static uint64_t stall_limit;
static unsigned living;

static uint64_t any_stall(void)
{
	return chance_one_in(4) ? chance_between(0, stall_limit >> chance_between(0, 6)) : 0;
}

static void enter(void)
{
	current->run(current->argument);
	current->run = NULL;
}

static void resume(struct task *task)
{
	struct process *process = current = container_of(task, struct process, timer.task);

	swapcontext(&scheduler, &process->context);
	current = NULL;
	if (!process->run) {
		living--;
		free(process);
	}
}

void process_start(void (*run)(void *argument), void *argument)
{
	struct process *process = malloc(sizeof(*process));

	getcontext(&process->context);
	process->context.uc_stack = (stack_t){ process->stack, .ss_size = STACK_SIZE };
	process->context.uc_link = &scheduler;
	makecontext(&process->context, enter, 0);
	process->run = run;
	process->argument = argument;
	task_init(&process->timer.task, resume);
	loop_set_timer(&loop, &process->timer, clock_now() + any_stall());
	living++;
}

void process_sleep(uint64_t time)
{
	assert(current && "a loop would sleep");
	loop_set_timer(&loop, &current->timer, clock_now() + time);
	swapcontext(&current->context, &scheduler);
}

void process_park(void)
{
	assert(current && "a loop would wait for a page");
	list_append(&parked, &current->timer.task.entry);
	swapcontext(&current->context, &scheduler);
}

bool process_is_running(void)
{
	return current;
}

void process_may_stall(void)
{
	uint64_t stall = current ? any_stall() : 0;

	if (stall)
		process_sleep(stall);
}

void processes_wake(void)
{
	struct process *process;

	while ((process = list_pop(&parked, struct process, timer.task.entry)))
		loop_set_timer(&loop, &process->timer, clock_now() + any_stall());
}

void processes_begin(uint64_t longest_stall)
{
	int error = loop_init(&loop, 0);

	assert(!error);
	list_init(&parked);
	stall_limit = longest_stall;
}

void processes_end(void)
{
	uint64_t deadline = clock_now() + END_LIMIT;

	while (living) {
		assert(clock_now() < deadline && "a process hangs");
		world_step(deadline);
	}
	loop_destroy(&loop);
}
