/*
 * Times the link, the drives and the library with the load of penstock bench. All three get the
 * same reads on the same connections, and differ only in which half of a read the server leaves
 * out.
 */
#include <errno.h>

#include "client/cli/check/check.h"
#include "client/remote/rail.h"
#include "proto/base/cpus.h"

/* 5 ms of 400 Gb/s, and enough cores to receive that over TCP. */
#define USUAL_IN_FLIGHT 256
#define USUAL_THREADS_MAX 16
#define TRIALS_PER_RUN 20
#define WORTHWHILE_GAIN 1.1

struct timing {
	struct check *check;
	struct options options;
	struct load load;
	struct load_target targets[SAMPLES_MAX];
	unsigned target_count, most_in_flight;
};

static int open_timing(struct timing *timing, uint32_t needs)
{
	struct check *check = timing->check;
	struct options *options = &timing->options;
	struct load *load = &timing->load;
	int error;

	if (!options->depth_given)
		options->depth = USUAL_IN_FLIGHT;
	options->depth_given = true;
	check->threads = options->threads != SETTING_UNSET
				 ? options->threads
				 : MIN(MAX(cpus_usable() / 2, 1), USUAL_THREADS_MAX);
	*load = (struct load){ .options = options, .block = MIB, .pattern = PATTERN_RANDOM };
	error = check_connect(check, options, needs, &load->server);
	while (!error && timing->target_count < check->facts.sample_count) {
		const struct sample *sample = &check->samples[timing->target_count];
		struct load_target *target = &timing->targets[timing->target_count++];

		target->blocks = sample->size / MIB;
		error = penstock_open(load->server, sample->path, &target->file, NULL);
	}
	error = error ?: load_connect(load, check->threads);
	error = error
			?: library_arena_create(load->server, &load->arena,
						MIN(options->depth * MIB, source_memory(options)),
						check->threads);
	timing->most_in_flight = MIN(options->depth, load->arena.size / MIB);
	return error;
}

static void close_timing(struct timing *timing)
{
	struct load *load = &timing->load;

	timing->check->facts.damaged += load_faults(load).damaged;
	load_disconnect(load);
	library_arena_destroy(load->server, &load->arena);
	while (timing->target_count)
		penstock_close(timing->targets[--timing->target_count].file);
	penstock_disconnect(load->server);
}

/* As many as may be, unless more of them would only queue, and make a slow run take long. */
static int choose_in_flight(struct timing *timing, uint64_t trial, struct step *step)
{
	unsigned next = MAX(timing->load.target_count, 2);
	double rate = 0;

	do {
		struct step tried = { .in_flight = MIN(next, timing->most_in_flight) };
		int error = load_run(&timing->load, trial, &tried);

		if (error)
			return error;
		if (tried.elapsed > 2 * trial && step_rate(&tried) < WORTHWHILE_GAIN * rate)
			break;
		rate = step_rate(&tried);
		step->in_flight = tried.in_flight;
		next *= 2;
	} while (step->in_flight < timing->most_in_flight);
	return 0;
}

static int measure(struct timing *timing, enum stage stage, unsigned first, unsigned count,
		   uint64_t duration, struct step *step)
{
	struct load *load = &timing->load;

	load->targets = &timing->targets[first];
	load->target_count = count;
	for (unsigned i = 0; i < count; i++) {
		load->targets[i].file->operation = stage == STAGE_LINK ? WIRE_ZEROS : WIRE_READ;
		load->targets[i].file->flags = stage == STAGE_DRIVES ? WIRE_UNSENT : 0;
	}
	return choose_in_flight(timing, duration / TRIALS_PER_RUN, step)
		       ?: load_measure(load, duration, step);
}

static int measure_all(struct timing *timing, enum stage stage, uint64_t duration)
{
	return measure(timing, stage, 0, timing->target_count, duration,
		       &timing->check->steps[stage]);
}

static int measure_each_drive(struct timing *timing)
{
	struct check *check = timing->check;
	uint64_t duration = 2 * check->duration / MAX(timing->target_count, 8);

	for (unsigned i = 0; i < timing->target_count && timing->target_count > 1; i++) {
		struct step step = {};
		int error = measure(timing, STAGE_DRIVES, i, 1, duration, &step);

		if (error)
			return error;
		check->facts.alone[i] = step_rate(&step);
	}
	return 0;
}

static void measure_halves(struct timing *timing)
{
	struct check *check = timing->check;
	int error = measure(timing, STAGE_LINK, 0, 1, check->duration, &check->steps[STAGE_LINK]);

	if (error == -EOPNOTSUPP)
		failure_set(&check->troubles[STAGE_LINK],
			    "the server has no memory to send from; its log says why");
	else
		check_record(check, STAGE_LINK, error);
	error = measure_each_drive(timing) ?: measure_all(timing, STAGE_DRIVES, check->duration);
	check_record(check, STAGE_DRIVES, error);
}

/* Rails that leave from one address share its NIC. A NIC of unknown speed adds nothing. */
static void note_rails(struct check *check, struct queue *queue)
{
	struct address_text counted[RAILS_MAX] = {};
	unsigned speed = 0;

	for (unsigned i = 0; i < queue->client->route_count; i++) {
		const struct connection *connection = rail_connection(&queue->rails[i], 0);
		unsigned first = 0;

		if (!connection)
			continue;
		counted[i] = address_show_host(&connection->link->local);
		while (strcmp(counted[first].text, counted[i].text) != 0)
			first++;
		speed += first == i ? connection->link->speed : 0;
		check->facts.over_tcp |= connection->kind == LINK_TCP;
	}
	check->facts.fell_back =
		check->facts.over_tcp && check->options.transport == TRANSPORT_AUTO;
	check->facts.nominal = check->facts.nominal ?: speed * MEGABIT;
}

static void note_link(struct check *check, struct penstock *server)
{
	struct context *context = context_take(server);

	background_enter(&context->queue->background);
	note_rails(check, context->queue->core);
	background_leave(&context->queue->background);
	context_give_back(context);
	snprintf(check->transport, sizeof(check->transport), "%s", penstock_transport(server));
}

void speeds_measure(struct check *check)
{
	struct timing timing = { check, check->options };
	int error = open_timing(&timing, WIRE_CAN_MEASURE);

	if (error == -EPROTONOSUPPORT) {
		failure_set(&check->troubles[STAGE_LINK],
			    "the server is too old to time the link and the drives apart");
		check->troubles[STAGE_DRIVES] = check->troubles[STAGE_LINK];
		error = open_timing(&timing, 0);
	} else if (!error) {
		measure_halves(&timing);
	}
	if (!error)
		note_link(check, timing.load.server);
	check_record(check, STAGE_LIBRARY,
		     error ?: measure_all(&timing, STAGE_LIBRARY, check->duration));
	close_timing(&timing);
}

void speeds_stress(struct check *check)
{
	struct timing timing = { check, check->options };
	int error;

	if (check->facts.failed[STAGE_BYTES])
		return;
	timing.options.checksum = CHECKSUM_ON;
	error = open_timing(&timing, 0) ?: measure_all(&timing, STAGE_BYTES, check->duration / 2);
	check_record(check, STAGE_BYTES, error);
	close_timing(&timing);
}
