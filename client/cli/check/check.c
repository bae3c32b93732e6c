/* penstock check: runs the stages in order, and turns the verdict into the exit status. */
#include "client/cli/check/check.h"

#include <errno.h>
#include <json-c/json.h>
#include <unistd.h>

#include "client/cli/stats/stats.h"

#define EXIT_SHORT 3
#define EXIT_WRONG 4

/* A hung drive is a finding, and not something to wait out. */
#define PATIENCE (30 * SECOND)

struct flags {
	uint64_t duration, link_speed;
	char *output;
	bool json;
};

int check_connect(const struct check *check, const struct options *options, uint32_t needs,
		  struct penstock **server)
{
	int error;

	log_hold();
	error = library_connect_needing(check->root, options, needs, server);
	log_release(false);
	return error;
}

void check_record(struct check *check, enum stage stage, int error)
{
	const struct step *step = &check->steps[stage];

	if (!error && step->resends)
		error = library_fail(-ECONNRESET, "a connection broke during the run");
	if (!error) {
		check->facts.rates[stage] = step_rate(step);
		return;
	}
	check->facts.failed[stage] = true;
	check->troubles[stage] = library_failure;
}

static int survey(struct check *check)
{
	struct options impatient = check->options;
	struct target target = { check->root, &impatient };
	int error = check_connect(check, &check->options, 0, &target.server);

	error = error ?: samples_find(check, target.server);
	error = error ?: target_ask(&target, &check->server, &library_failure);
	target_close(&target);
	return error;
}

static void run_stage(struct check *check, const char *doing, void (*stage)(struct check *check))
{
	if (isatty(STDERR_FILENO))
		log_line("%s...", doing);
	stage(check);
}

static int examine(struct check *check)
{
	int error;

	mounted_start(check);
	error = survey(check);
	if (!error) {
		run_stage(check, "comparing bytes", bytes_compare);
		run_stage(check, "verifying checksums under load", speeds_stress);
		run_stage(check, "timing the link, the drives and the library", speeds_measure);
		run_stage(check, "timing the mount", mounted_measure);
	}
	mounted_stop(check);
	return error;
}

static int conclude(const struct check *check, FILE *file, struct failure *failure)
{
	static const int statuses[] = { [GRADE_PASS] = EXIT_SUCCESS,
					[GRADE_SHORT] = EXIT_SHORT,
					[GRADE_FAILED] = EXIT_FAILURE,
					[GRADE_WRONG] = EXIT_WRONG };
	const struct flags *flags = check->invocation->flags;
	struct judgement judgement = verdict_judge(&check->facts);
	json_object *document = document_create(check, &judgement);
	int error = 0;

	document_print(stdout, document, flags->json && !file);
	/* Only now, so that a check which fails early leaves the last report. A pipe cannot be cut.
	 */
	if (file && (!ftruncate(fileno(file), 0) || errno == EINVAL))
		document_print(file, document, flags->json);
	else if (file)
		error = errno;
	json_object_put(document);
	failure->text[0] = '\0';
	if (fflush(NULL) || ferror(stdout) || (file && ferror(file)))
		error = errno;
	if (error)
		return fail(failure, EXIT_FAILURE, "cannot write the report: %s", strerror(error));
	return statuses[judgement.grade];
}

static int check_and_report(const struct invocation *invocation, FILE *file,
			    struct failure *failure)
{
	const struct flags *flags = invocation->flags;
	struct check *check = calloc(1, sizeof(*check));
	char *root = source_root(invocation->operands[0]);
	int status;

	if (check && root) {
		check->invocation = invocation;
		check->root = root;
		check->options = invocation->options;
		check->options.timeout = MIN(check->options.timeout ?: PATIENCE, PATIENCE);
		check->options.wait = 0;
		check->duration = flags->duration;
		check->facts.nominal = (double)flags->link_speed * MEGABIT;
		status = source_status(examine(check), failure) ?: conclude(check, file, failure);
		figures_destroy(&check->server);
		figures_destroy(&check->mount);
	} else {
		status = fail(failure, EXIT_FAILURE, "out of memory");
	}
	free(root);
	free(check);
	return status;
}

static int run(struct invocation *invocation, struct failure *failure)
{
	const struct flags *flags = invocation->flags;
	FILE *file = NULL;
	int status;

	if (sources_check_one_host(invocation, failure))
		return EXIT_USAGE;
	if (!flags->duration)
		return fail(failure, EXIT_USAGE, "bad seconds: give more than 0");
	if (flags->output && !(file = fopen(flags->output, "ae")))
		return fail(failure, EXIT_FAILURE, "cannot write %.400s: %m", flags->output);
	status = check_and_report(invocation, file, failure);
	if (file)
		fclose(file);
	return status;
}

#define AT(field) offsetof(struct flags, field)

const struct command check_command = {
	.name = "check",
	.synopsis = "HOST:/[PATH]... [--seconds SECS] [--link-speed MBITS] [--json] "
		    "[--output FILE] [-o OPTIONS]",
	.summary = "Check the bytes, time link, drives, library and mount, and name the first to "
		   "fall short.",
	.least_operands = 1,
	.most_operands = UINT_MAX,
	.flags =
		(const struct setting[]){
			{ "seconds", SETTING_SECONDS, AT(duration), 0, 3600 },
			{ "link-speed", SETTING_NUMBER, AT(link_speed), 1, UINT32_MAX },
			{ "json", SETTING_FLAG, AT(json) },
			{ "output", SETTING_TEXT, AT(output) },
			{},
		},
	.flags_size = sizeof(struct flags),
	.defaults = &(const struct flags){ .duration = 5 * SECOND },
	.run = run,
};
