/* The block of zeros, which costs a worker nothing until somebody measures. */
#include "server/zeros.h"

#include <errno.h>

#include "server/io/job.h"

static int create(struct zeros *zeros, const struct worker *worker)
{
	struct failure failure = { "out of memory" };

	zeros->region = arena_create(&zeros->arena, WIRE_BLOCK_SIZE, worker->seat.node)
				?: link_memory_add(worker->server->memory, zeros->arena.base,
						   WIRE_BLOCK_SIZE, &failure);
	if (zeros->region >= 0)
		return 0;
	log_unless_repeated("a client cannot measure its link: %s", failure.text);
	arena_destroy(&zeros->arena);
	return -EOPNOTSUPP;
}

void zeros_destroy(struct worker *worker)
{
	if (worker->zeros.arena.base)
		link_memory_remove(worker->server->memory, worker->zeros.region);
	arena_destroy(&worker->zeros.arena);
}

void zeros_answer(struct job *job)
{
	struct worker *worker = job->session->worker;
	int error = worker->zeros.arena.base ? 0 : create(&worker->zeros, worker);

	job->data = worker->zeros.arena.base;
	job->region = worker->zeros.region;
	job->reply.length = job->request.length;
	job_answer(job, error);
}
