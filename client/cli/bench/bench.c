/* penstock bench: finds the drives, and sweeps the number of reads in flight. */
#include "client/cli/bench/bench.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#define STEPS_MAX 11 /* 1 to DEPTH_MAX, doubling */
#define TARGETS_MAX 1024

struct flags {
	uint64_t block, pattern, duration, first;
	bool json;
};

struct bench {
	const struct flags *flags;
	struct load load;
	struct load_target targets[TARGETS_MAX];
	const char *directory; /* that is being searched for targets */
	struct step steps[STEPS_MAX];
	unsigned step_count;
};

static int add_target(struct bench *bench, const char *path)
{
	struct load_target *target = &bench->targets[bench->load.target_count];
	struct penstock_attributes attributes;
	int error;

	if (bench->load.target_count == TARGETS_MAX)
		return library_fail(-E2BIG, "more than %d files to read; name fewer", TARGETS_MAX);
	error = penstock_open(bench->load.server, path, &target->file, &attributes);
	if (error)
		return error;
	bench->load.target_count++;
	target->blocks = attributes.size / bench->load.block;
	if (!target->blocks)
		return library_fail(-EINVAL,
				    "%.400s has only %" PRIu64 " bytes; use a smaller --block",
				    path, attributes.size);
	return 0;
}

static int add_if_large(void *context, const char *name, const struct penstock_attributes *listed)
{
	char path[WIRE_PATH_MAX + WIRE_NAME_MAX + 2];
	struct penstock_attributes attributes = *listed;
	struct bench *bench = context;
	int error = 0;

	if (!S_ISREG(attributes.mode))
		return 0;
	snprintf(path, sizeof(path), "%s/%s", bench->directory, name);
	if (attributes.flags & PENSTOCK_TYPE_ONLY)
		error = penstock_lstat(bench->load.server, path, &attributes);
	return error || attributes.size < bench->load.block ? error : add_target(bench, path);
}

/* A directory stands for the drives and files in it that hold a block. */
static int add_source(struct bench *bench, const char *source)
{
	unsigned before = bench->load.target_count;
	int error;

	bench->directory = source_path(source);
	error = penstock_list(bench->load.server, bench->directory, add_if_large, bench);
	if (error == -ENOTDIR)
		return add_target(bench, source_path(source));
	if (!error && bench->load.target_count == before)
		return library_fail(-ENOENT,
				    "%.400s holds no drive or file of %" PRIu64
				    " bytes or more; name one, or use a smaller --block",
				    source, bench->load.block);
	return error;
}

/* How much of the depth option one read takes: it is cut where it crosses a block of the wire. */
static unsigned pieces_of(uint64_t block)
{
	uint64_t alignment = MIN(block & -block, WIRE_BLOCK_SIZE);

	return howmany(WIRE_BLOCK_SIZE - alignment + block, WIRE_BLOCK_SIZE);
}

static void plan(struct bench *bench, unsigned last)
{
	for (unsigned in_flight = bench->flags->first;; in_flight *= 2) {
		struct step *step = &bench->steps[bench->step_count++];

		step->in_flight = MIN(in_flight, last);
		step->depth = step->in_flight * pieces_of(bench->flags->block);
		if (in_flight >= last)
			return;
	}
}

/* The sweep ends early if the memory does. */
static int make_room(struct bench *bench)
{
	struct load *load = &bench->load;
	size_t size = bench->steps[bench->step_count - 1].in_flight * load->block;
	int error =
		library_arena_create(load->server, &load->arena,
				     MIN(size, source_memory(load->options)), load->runner_count);

	while (bench->step_count &&
	       bench->steps[bench->step_count - 1].in_flight * load->block > load->arena.size)
		bench->step_count--;
	if (!error && !bench->step_count)
		return library_fail(-ENOMEM,
				    "%zu MiB of buffers are too few for %u reads in flight; use a "
				    "smaller --from or --block",
				    load->arena.size / MIB, bench->steps[0].in_flight);
	return error;
}

static int sweep(struct bench *bench)
{
	bool table = !bench->flags->json;

	log_release(true);
	if (table)
		report_heading(&bench->load);
	for (unsigned i = 0; i < bench->step_count; i++) {
		int error = load_measure(&bench->load, bench->flags->duration, &bench->steps[i]);

		if (error)
			return error;
		if (table)
			report_step(&bench->steps[i]);
	}
	if (table)
		report_conclusion(bench->steps, bench->step_count);
	else
		report_json(&bench->load, bench->steps, bench->step_count);
	return 0;
}

static int connect_and_sweep(struct bench *bench, const struct invocation *invocation)
{
	const struct options *options = &invocation->options;
	struct load *load = &bench->load;
	int error = source_connect(invocation->operands[0], options, &load->server);

	for (unsigned i = 0; i < invocation->operand_count && !error; i++)
		error = add_source(bench, invocation->operands[i]);
	error = error
			?: load_connect(load,
					options->threads == SETTING_UNSET ? 1 : options->threads);
	error = error ?: make_room(bench);
	error = error ?: sweep(bench);

	load_disconnect(load);
	library_arena_destroy(load->server, &load->arena);
	for (unsigned i = 0; i < load->target_count; i++)
		penstock_close(load->targets[i].file);
	penstock_disconnect(load->server);
	return error;
}

static int run(struct invocation *invocation, struct failure *failure)
{
	const struct flags *flags = invocation->flags;
	struct options *options = &invocation->options;
	struct bench bench = {
		.flags = flags,
		.load = { .options = options,
			  .targets = bench.targets,
			  .block = flags->block,
			  .pattern = flags->pattern },
	};

	if (sources_check_one_host(invocation, failure))
		return EXIT_USAGE;
	if (!flags->duration)
		return fail(failure, EXIT_USAGE, "bad seconds: give more than 0");
	if (options->depth * pieces_of(flags->block) > DEPTH_MAX)
		return fail(failure, EXIT_USAGE, "with this block size, give depth=%u at most",
			    DEPTH_MAX / pieces_of(flags->block));
	plan(&bench, options->depth);
	options->depth = bench.steps[bench.step_count - 1].depth;
	log_hold();
	return source_status(connect_and_sweep(&bench, invocation), failure);
}

#define AT(field) offsetof(struct flags, field)

const struct command bench_command = {
	.name = "bench",
	.synopsis = "HOST:/[PATH]... [--block SIZE] [--pattern random|sequential] "
		    "[--seconds SECS] [--from N] [--json] [-o OPTIONS]",
	.summary = "Time reads of 1M for 2 s each with 4 (--from), 8, 16... up to depth in flight.",
	.least_operands = 1,
	.most_operands = UINT_MAX,
	.flags =
		(const struct setting[]){
			{ "block", SETTING_SIZE, AT(block), 1, GIB },
			{ "pattern", SETTING_CHOICE, AT(pattern), .choices = "random|sequential" },
			{ "seconds", SETTING_SECONDS, AT(duration), 0, 86400 },
			{ "from", SETTING_NUMBER, AT(first), 1, DEPTH_MAX },
			{ "json", SETTING_FLAG, AT(json) },
			{},
		},
	.flags_size = sizeof(struct flags),
	.defaults = &(const struct flags){ .block = MIB, .duration = 2 * SECOND, .first = 4 },
	.run = run,
};
