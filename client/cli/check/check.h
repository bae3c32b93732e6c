/* The parts of penstock check. Each stage adds to one record, from which the report is written. */
#pragma once

#include <stdio.h>

#include "client/cli/bench/bench.h"
#include "client/cli/check/verdict.h"
#include "proto/stats/figures.h"

#define SAMPLE_PATH_SIZE 1000
#define RANGE_SIZE (2 * MIB)
#define RANGES_MAX 4
#define MEGABIT (1e6 / 8) /* in bytes */

/* A drive or a file that is read. */
struct sample {
	char path[SAMPLE_PATH_SIZE]; /* from the export on, without symlinks */
	uint64_t size;
	bool drive;

	/* What was compared, in units of RANGE_SIZE. */
	uint64_t ranges[RANGES_MAX];
	unsigned range_count;
	char digest[2 * 32 + 1]; /* of those, in hexadecimal; empty unless all of them agreed */
	bool has_data, changing;
};

enum way {
	WAY_RDMA = LINK_RDMA,
	WAY_TCP = LINK_TCP,
	WAY_BUFFERED,
	WAY_DIRECT,
	WAY_MAPPED,
	WAYS
};

extern const char *const way_names[WAYS];

struct check {
	const struct invocation *invocation;
	const char *root; /* HOST: */
	struct options options;
	uint64_t duration; /* of one stage */
	int mount_fd;      /* the root of the temporary mount, or -1 */

	struct sample samples[SAMPLES_MAX];
	bool samples_left_out;

	struct facts facts;
	struct step steps[STAGES];
	struct failure troubles[STAGES]; /* why a stage is wrong, has failed or was not measured */
	struct failure untried[WAYS];    /* why a way was not taken */
	char transport[8];
	unsigned threads;
	struct figures server, mount;
};

/* Describes its error in library_failure. */
int samples_find(struct check *check, struct penstock *server);

/* Forks, so call it before there is a thread or a connection. */
void mounted_start(struct check *check);
int mounted_open(const struct check *check, const struct sample *sample, int flags);
void mounted_measure(struct check *check);
void mounted_stop(struct check *check);

void bytes_compare(struct check *check);
/* Reads at full speed with checksums, since some faults show only under load. */
void speeds_stress(struct check *check);
/* The link, the drives and the library. */
void speeds_measure(struct check *check);

/* A connection that does not log how it travels. */
int check_connect(const struct check *check, const struct options *options, uint32_t needs,
		  struct penstock **server);
/* Records the figures of a stage, or the @error that library_failure describes. */
void check_record(struct check *check, enum stage stage, int error);

/* The report, as a document that the caller puts. */
json_object *document_create(const struct check *check, const struct judgement *judgement);
void document_print(FILE *output, json_object *document, bool as_json);
