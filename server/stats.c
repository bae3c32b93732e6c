/* Sums the counters of all workers. */
#include "server/stats.h"

#include <errno.h>
#include <json-c/json.h>

#include "proto/base/cpus.h"

static void add_number(json_object *object, const char *name, uint64_t value)
{
	json_object_object_add(object, name, json_object_new_uint64(value));
}

static json_object *sum_counters(const struct server *server)
{
	json_object *counters = json_object_new_object();
	uint64_t sum;

#define ADD(name)                                                       \
	sum = 0;                                                        \
	for (unsigned i = 0; i < server->worker_count; i++)             \
		sum += counter_get(&server->workers[i]->counters.name); \
	add_number(counters, #name, sum);
	WORKER_COUNTERS(ADD)
#undef ADD
	return counters;
}

void stats_answer(struct job *job)
{
	const struct server *server = job->session->worker->server;
	json_object *document = json_object_new_object();
	const char *text;
	size_t length;

	add_number(document, "workers", server->worker_count);
	add_number(document, "memory", server->worker_count * server->workers[0]->arena.size);
	add_number(document, "connections", server->connections);
	add_number(document, "open_files", descriptors_count());
	add_number(document, "cpu_nanoseconds", cpus_time_used());
	json_object_object_add(document, "counters", sum_counters(server));

	text = json_object_to_json_string_length(document, JSON_C_TO_STRING_PLAIN, &length);
	if (text && length <= job->request.length) {
		memcpy(job->slot, text, length);
		job->reply.length = length;
	}
	json_object_put(document);
	job_answer(job, job->reply.length ? 0 : -EINVAL);
}
