/* Puts the findings of penstock check into words, as one JSON document. All its text is escaped. */
#include <inttypes.h>
#include <json-c/json.h>
#include <math.h>
#include <stdarg.h>
#include <sys/utsname.h>
#include <time.h>

#include "client/cli/check/check.h"
#include "client/cli/doctor/doctor.h"
#include "proto/base/cpus.h"

#define TEXT_SIZE (2 * sizeof(struct word))

static const char *const grade_names[] = { "not measured", "not judged", "pass",
					   "short",        "failed",     "wrong" };

static const struct {
	const char *name, *falls, *yardstick, *unit;
} stages[STAGES] = {
	{ "bytes" },
	{ "link", "The link falls", "its nominal speed", "reads in flight" },
	{ "drives", "The drives fall", "the link", "reads in flight" },
	{ "library", "The library falls", "what link and drives allow", "reads in flight" },
	{ "mount", "The mount falls", "the library", "readers" },
};

static const char *const advice[CAUSES] = {
	[CAUSE_NONE] =
		"Run the commands above on the server, to compare with the drives themselves.",
	[CAUSE_WRONG_BYTES] =
		"Do not rely on this path. Look for errors of cables, NICs and memory at both ends "
		"(ethtool -S, perfquery, dmesg), and mount with checksum=on meanwhile. If the "
		"hardware "
		"is sound, report a bug with this report.",
	[CAUSE_ERROR] = "See the log of penstockd, and dmesg at both ends.",
	[CAUSE_FALLBACK] =
		"RDMA did not work, so this was TCP. The doctor's findings above say why.",
	[CAUSE_TCP] = "TCP needs many cores. Try more threads= here and --workers on the server, "
		      "and compare with iperf3 -P 16. If the server's NIC or a switch is slower "
		      "than this NIC, give --link-speed.",
	[CAUSE_FABRIC] =
		"Run penstock doctor on the server, for PCIe width, MTU and IOMMU, and "
		"compare with ib_write_bw. On RoCE, check tos= and the switch's flow control. "
		"If the server's NIC or a switch is slower than this NIC, give --link-speed.",
	[CAUSE_ONE_DRIVE] =
		"Run penstock doctor on the server, for that drive's PCIe link, and look "
		"at its temperature and errors. If it is of a slower kind, name only the "
		"other sources.",
	[CAUSE_SHARED_PATH] =
		"The sources are faster apart than together, so they share something: "
		"a drive, a PCIe switch, or the server's workers. Run penstock doctor on "
		"the server, and try more --workers and --memory there.",
	[CAUSE_ALL_DRIVES] =
		"Compare the rates with the drives' data sheet. If they match, nothing "
		"is broken, and only more drives would fill the link. If not, run "
		"penstock doctor on the server.",
	[CAUSE_LIBRARY] =
		"Link and drives are faster apart than in one read. Try more depth= and "
		"threads= here, and more --memory and --workers on the server, where penstock "
		"doctor shows drives that are far from the NIC.",
	[CAUSE_MOUNT] = ("The mount copies each byte, which takes cores and memory bandwidth. Try "
			 "more threads= and depth=, and cpus= on the NIC's NUMA node."),
};

static json_object *put(json_object *object, const char *key, json_object *value)
{
	if (key)
		json_object_object_add(object, key, value);
	else
		json_object_array_add(object, value);
	return value;
}

static PRINTF_LIKE(3) void put_text(json_object *object, const char *key, const char *format, ...)
{
	char text[TEXT_SIZE], escaped[ESCAPED_SIZE(TEXT_SIZE)];
	va_list arguments;

	va_start(arguments, format);
	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): false, in a file built twice */
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_escape(escaped, sizeof(escaped), text, true);
	put(object, key, json_object_new_string(escaped));
}

static void put_rate(json_object *object, const char *key, double rate)
{
	report_add_figure(object, key, rate ? rate / GIB : NAN);
}

static void put_ways(json_object *notes, const struct check *check)
{
	for (enum way way = 0; way < WAYS; way++) {
		if (check->untried[way].text[0])
			put_text(notes, NULL, "not by %s: %s", way_names[way],
				 check->untried[way].text);
		else
			put_text(notes, NULL, "by %s", way_names[way]);
	}
}

static void describe_bytes(json_object *object, json_object *notes, const struct check *check)
{
	const struct facts *facts = &check->facts;

	if (facts->damaged && !facts->mismatch) {
		put_text(object, "detail", "replies that failed their checksum: %" PRIu64,
			 facts->damaged);
	} else if (facts->failed[STAGE_BYTES]) {
		put_text(object, "detail", "%s", check->troubles[STAGE_BYTES].text);
	} else if (!facts->compared) {
		put_text(object, "detail", "each source changed while it was read");
	} else {
		put_text(object, "detail",
			 "%" PRIu64 " MiB passed their checksums under load, and %" PRIu64
			 " MiB were the same when read",
			 check->steps[STAGE_BYTES].bytes / MIB, facts->compared / MIB);
		put_ways(notes, check);
	}
}

static void describe_speed(json_object *object, json_object *notes, const struct check *check,
			   enum stage stage, double expected)
{
	const struct step *step = &check->steps[stage];
	double rate = check->facts.rates[stage];
	char server[64] = "";

	put_rate(object, "gib_per_second", rate);
	put_rate(object, "expected_gib_per_second", expected);
	if (!rate) {
		put_text(object, "detail", "%s", check->troubles[stage].text);
		return;
	}
	if (expected)
		put_text(object, "detail", "%.3f GiB/s is %d%% of %s, %.3f GiB/s", rate / GIB,
			 (int)(100 * rate / expected), stages[stage].yardstick, expected / GIB);
	else
		put_text(object, "detail", "%.3f GiB/s; %s is not known%s", rate / GIB,
			 stages[stage].yardstick,
			 stage == STAGE_LINK ? ", so give --link-speed in Mb/s" : "");
	if (step->server_cpu)
		snprintf(server, sizeof(server), ", %.1f on the server",
			 (double)step->server_cpu / (double)step->elapsed);
	put_text(notes, NULL, "%u %s; busy cores: %.1f %s%s", step->in_flight, stages[stage].unit,
		 (double)step->client_cpu / (double)step->elapsed,
		 stage == STAGE_MOUNT ? "in the mount" : "here", server);
}

static json_object *describe_stages(const struct check *check, const struct judgement *judgement)
{
	json_object *all = json_object_new_object();

	for (enum stage stage = 0; stage < STAGES; stage++) {
		json_object *object = put(all, stages[stage].name, json_object_new_object());
		json_object *notes = json_object_new_array();

		put_text(object, "grade", "%s", grade_names[judgement->grades[stage]]);
		if (stage == STAGE_BYTES)
			describe_bytes(object, notes, check);
		else
			describe_speed(object, notes, check, stage, judgement->expected[stage]);
		put(object, "notes", notes);
	}
	return all;
}

static void put_verdict(json_object *document, const struct check *check,
			const struct judgement *judgement, json_object *described)
{
	const char *name = stages[judgement->stage].name;
	const char *detail = json_object_get_string(
		json_object_object_get(json_object_object_get(described, name), "detail"));
	unsigned passed = 0;

	for (enum stage stage = 0; stage < STAGES; stage++)
		passed += judgement->grades[stage] == GRADE_PASS;
	put_text(document, "verdict", "%s", grade_names[judgement->grade]);
	put(document, "stage", judgement->cause ? json_object_new_string(name) : NULL);
	if (judgement->grade == GRADE_WRONG)
		put_text(document, "summary", "Wrong bytes: %s.", detail);
	else if (judgement->grade == GRADE_FAILED)
		put_text(document, "summary", "The check of the %s failed: %s.", name, detail);
	else if (judgement->cause == CAUSE_ONE_DRIVE)
		put_text(document, "summary", "The drives fall short: %s. The slowest is %s.",
			 detail, check->samples[judgement->slowest].path);
	else if (judgement->grade == GRADE_SHORT)
		put_text(document, "summary", "%s short: %s.", stages[judgement->stage].falls,
			 detail);
	else if (passed == STAGES)
		put_text(document, "summary", "The bytes are right, and nothing falls short.");
	else
		put_text(document, "summary",
			 "Nothing was found to fall short, but only %u of the %d stages could be "
			 "judged.",
			 passed, STAGES);
	put_text(document, "next", "%s", advice[judgement->cause]);
}

/* A drive's page cache on the server may be stale, so dd goes past it, as penstockd does. */
static void put_command(json_object *object, const struct sample *sample)
{
	char ranges[RANGES_MAX * 24], path[sizeof(sample->path) + 8], *end = ranges;

	for (unsigned i = 0; i < sample->range_count; i++)
		end += sprintf(end, " %" PRIu64, sample->ranges[i]);
	snprintf(path, sizeof(path), "./%s", sample->path);
	put_text(object, "command",
		 "for n in%s; do dd if=%s bs=%luM skip=$n count=1%s status=none; done | sha256sum",
		 ranges, quoted(path).text, RANGE_SIZE / MIB, sample->drive ? " iflag=direct" : "");
}

static json_object *describe_sample(const struct check *check, unsigned index)
{
	json_object *object = json_object_new_object(), *notes = json_object_new_array();
	const struct sample *sample = &check->samples[index];
	char path[ESCAPED_SIZE(SAMPLE_PATH_SIZE)];

	text_escape(path, sizeof(path), sample->path, false);
	put_text(object, "path", "%s", path);
	put(object, "size", json_object_new_uint64(sample->size));
	put_rate(object, "gib_per_second",
		 check->facts.sample_count > 1 ? check->facts.alone[index]
					       : check->facts.rates[STAGE_DRIVES]);
	if (*sample->digest) {
		put_text(object, "sha256", "%s", sample->digest);
		put_command(object, sample);
	}
	if (verdict_lags(&check->facts, index))
		put_text(notes, NULL, "far slower than the others");
	if (sample->changing)
		put_text(notes, NULL,
			 "not compared: it is being written, or the drive is unreliable");
	if (*sample->digest && !sample->has_data)
		put_text(notes, NULL,
			 "only zeros were seen, which prove little and may read faster than data");
	if (sample->size < GIB)
		put_text(notes, NULL, "small enough for a cache to flatter it");
	put(object, "notes", notes);
	return object;
}

static void put_command_line(json_object *object, const struct invocation *invocation)
{
	char line[TEXT_SIZE] = "penstock";
	size_t length = strlen(line);

	for (char **word = invocation->arguments; *word && length < sizeof(line); word++)
		length += snprintf(line + length, sizeof(line) - length, " %s", quoted(*word).text);
	put_text(object, "command", "%s", line);
}

static json_object *describe_setup(const struct check *check)
{
	const uint64_t *server = check->server.values, *mount = check->mount.values;
	json_object *object = json_object_new_object();
	struct utsname host = {};
	time_t now = time(NULL);
	char date[32];

	uname(&host);
	strftime(date, sizeof(date), "%FT%TZ", gmtime_r(&now, &(struct tm){}));
	put_command_line(object, check->invocation);
	put_text(object, "date", "%s", date);
	put_text(object, "client", "penstock %s on Linux %s, %s; usable cores: %u",
		 PENSTOCK_VERSION, host.release, host.machine, cpus_usable());
	put_text(object, "server", "penstockd %s", check->server.version);
	if (check->server.known[METRIC_workers])
		put_text(object, "workers", "%" PRIu64 ", with %" PRIu64 " MiB of buffers",
			 server[METRIC_workers], server[METRIC_memory] / MIB);
	if (check->facts.nominal)
		put_text(object, "nominal", "%g Gb/s", check->facts.nominal / MEGABIT / 1000);
	if (*check->transport)
		put_text(object, "library", "transport=%s,threads=%u", check->transport,
			 check->threads);
	if (check->mount.known[METRIC_depth])
		put_text(object, "mount",
			 "transport=%s,threads=%" PRIu64 ",depth=%" PRIu64 ",memory=%" PRIu64 "M",
			 check->mount.transport, mount[METRIC_threads], mount[METRIC_depth],
			 mount[METRIC_memory] / MIB);
	if (check->samples_left_out)
		put_text(object, "sources", "only the first %d were read", SAMPLES_MAX);
	return object;
}

static json_object *ask_doctor(const struct check *check)
{
	json_object *lines = json_object_new_array();
	struct options options = check->options;
	char *text = NULL, *rest, *line;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return lines;
	doctor_examine(stream, check->root, &options);
	fclose(stream);
	for (rest = text; (line = strsep(&rest, "\n")) && *line;)
		put_text(lines, NULL, "%s", line);
	free(text);
	return lines;
}

json_object *document_create(const struct check *check, const struct judgement *judgement)
{
	json_object *document = json_object_new_object(), *sources = json_object_new_array();
	json_object *described = describe_stages(check, judgement);

	put_verdict(document, check, judgement, described);
	put(document, "stages", described);
	for (unsigned i = 0; i < check->facts.sample_count; i++)
		put(sources, NULL, describe_sample(check, i));
	put(document, "sources", sources);
	put(document, "setup", describe_setup(check));
	put(document, "doctor", ask_doctor(check));
	return document;
}
