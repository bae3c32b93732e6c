/* Sums the counters of a mount's workers. */
#include "client/mount/report.h"

#include <json-c/json.h>
#include <unistd.h>

#include "client/mount/mount.h"

static void add_number(json_object *object, const char *name, uint64_t value)
{
	json_object_object_add(object, name, json_object_new_uint64(value));
}

static void add_text(json_object *object, const char *name, const char *value)
{
	json_object_object_add(object, name, json_object_new_string(value));
}

#define SUM(mount, field)                                                     \
	({                                                                    \
		uint64_t sum = 0;                                             \
		for (unsigned each = 0; each < (mount)->worker_count; each++) \
			sum += counter_get(&(mount)->workers[each].field);    \
		sum;                                                          \
	})

static json_object *list_rails(const struct mount *mount)
{
	json_object *rails = json_object_new_array();

	for (unsigned i = 0; i < mount->client->route_count; i++) {
		const struct route *route = &mount->client->routes[i];
		json_object *rail = json_object_new_object();

		add_text(rail, "address", route->name);
		add_text(rail, "transport", route_state_name(route->state));
		add_number(rail, "bytes", SUM(mount, queue->counters.rail_bytes[i]));
		json_object_array_add(rails, rail);
	}
	return rails;
}

static json_object *sum_counters(const struct mount *mount)
{
	json_object *counters = json_object_new_object();

#define ADD_CLIENT(name) add_number(counters, #name, SUM(mount, queue->counters.name));
#define ADD_MOUNT(name) add_number(counters, #name, SUM(mount, counters.name));
	CLIENT_COUNTERS(ADD_CLIENT)
	MOUNT_COUNTERS(ADD_MOUNT)
	add_number(counters, "reconnects", counter_get(&mount->client->reconnects));
	add_number(counters, "polls", SUM(mount, loop.spins));
	add_number(counters, "sleeps", SUM(mount, loop.sleeps));
	return counters;
}

char *report_create(struct mount *mount)
{
	json_object *report = json_object_new_object(), *counters = sum_counters(mount);
	char *text;

	add_text(report, "source", mount->client->source);
	add_text(report, "transport", route_state_name(client_state(mount->client)));
	add_number(report, "pid", getpid());
	add_number(report, "depth", mount->slots.depth);
	add_number(report, "memory", mount->slots.arena.size);
	add_number(report, "threads", mount->worker_count);
	add_number(report, "inodes", mount->inodes.count);

	slots_lock(&mount->slots);
	add_number(report, "in_flight", mount->slots.reads.held);
	add_number(report, "in_flight_peak", mount->slots.peak);
	add_number(report, "buffers_in_use", mount->slots.count - mount->slots.free_count);
	add_number(counters, "read_ahead_bytes", mount->prefetch.fetched_bytes);
	add_number(counters, "read_ahead_wasted_bytes", mount->prefetch.wasted_bytes);
	slots_unlock(&mount->slots);

	json_object_object_add(report, "rails", list_rails(mount));
	json_object_object_add(report, "counters", counters);
	text = strdup(json_object_to_json_string_ext(report, JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(report);
	return text;
}
