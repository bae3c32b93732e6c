/* What the figures of penstock check mean. Pure policy: no I/O, clock or text. */
#pragma once

#include "proto/base/macros.h"

#define SAMPLES_MAX 32

/* A stage must reach this much of what the stages before it allow. */
#define ENOUGH 0.85

enum stage {
	STAGE_BYTES,
	STAGE_LINK,
	STAGE_DRIVES,
	STAGE_LIBRARY,
	STAGE_MOUNT,
	STAGES
};

/* From GRADE_SHORT on, each is worse than the one before. */
enum grade {
	GRADE_UNMEASURED,
	GRADE_UNJUDGED, /* measured, with nothing to hold it against */
	GRADE_PASS,
	GRADE_SHORT,
	GRADE_FAILED, /* a read ended in an error */
	GRADE_WRONG,
};

enum cause {
	CAUSE_NONE,
	CAUSE_WRONG_BYTES,
	CAUSE_ERROR,
	CAUSE_FALLBACK,
	CAUSE_TCP,
	CAUSE_FABRIC,
	CAUSE_ONE_DRIVE,
	CAUSE_SHARED_PATH, /* the drives are faster apart than together */
	CAUSE_ALL_DRIVES,
	CAUSE_LIBRARY,
	CAUSE_MOUNT,
	CAUSES
};

/* Rates are in bytes a second, and 0 if they are unknown. */
struct facts {
	double nominal; /* of the NICs */
	bool over_tcp, fell_back;
	double rates[STAGES];
	bool failed[STAGES];
	double alone[SAMPLES_MAX]; /* each drive or file by itself */
	unsigned sample_count;

	uint64_t compared; /* bytes */
	uint64_t damaged;  /* replies that failed their checksum, in any stage */
	bool mismatch;
};

struct judgement {
	enum grade grades[STAGES];
	double expected[STAGES];

	/* The first stage with the worst grade. If that is GRADE_PASS, there is none. */
	enum grade grade;
	enum stage stage;
	enum cause cause;
	unsigned slowest; /* of the samples */
};

struct judgement verdict_judge(const struct facts *facts);
/* Whether a sample is far slower by itself than most of the others. */
bool verdict_lags(const struct facts *facts, unsigned sample);
