/* Holds each stage against those before it, so that a loss is blamed once, where it arises. */
#include "client/cli/check/verdict.h"

/* Drives of one model differ by less than this, also in a short run. */
#define LAGGING 0.7
/* A link so many times faster than its nominal speed has another: Gb/s was given for Mb/s. */
#define IMPLAUSIBLE 10

static double expected_of(const struct facts *facts, enum stage stage)
{
	const double *rates = facts->rates;

	if (stage == STAGE_BYTES)
		return 0;
	if (stage == STAGE_LINK)
		return rates[stage] < IMPLAUSIBLE * facts->nominal ? facts->nominal : 0;
	if (stage == STAGE_LIBRARY)
		return MIN(rates[STAGE_LINK], rates[STAGE_DRIVES]);
	return rates[stage - 1];
}

static enum grade grade_of(const struct facts *facts, enum stage stage, double expected)
{
	if (stage == STAGE_BYTES && (facts->mismatch || facts->damaged))
		return GRADE_WRONG;
	if (facts->failed[stage])
		return GRADE_FAILED;
	if (stage == STAGE_BYTES)
		return facts->compared ? GRADE_PASS : GRADE_UNMEASURED;
	if (!facts->rates[stage])
		return GRADE_UNMEASURED;
	if (!expected)
		return GRADE_UNJUDGED;
	return facts->rates[stage] < ENOUGH * expected ? GRADE_SHORT : GRADE_PASS;
}

bool verdict_lags(const struct facts *facts, unsigned sample)
{
	unsigned faster = 0;

	for (unsigned i = 0; i < facts->sample_count; i++)
		faster += facts->alone[sample] < LAGGING * facts->alone[i];
	return facts->alone[sample] && 2 * faster >= facts->sample_count;
}

/* Each gets the same share of the reads, so together they go at the pace of the slowest. */
static enum cause blame_drives(const struct facts *facts, unsigned slowest)
{
	double apart = facts->sample_count * facts->alone[slowest];

	if (facts->sample_count > 1 && facts->rates[STAGE_DRIVES] < LAGGING * apart)
		return CAUSE_SHARED_PATH;
	return verdict_lags(facts, slowest) ? CAUSE_ONE_DRIVE : CAUSE_ALL_DRIVES;
}

static enum cause cause_of(const struct facts *facts, const struct judgement *judgement)
{
	if (judgement->grade == GRADE_PASS)
		return CAUSE_NONE;
	if (judgement->grade != GRADE_SHORT)
		return judgement->grade == GRADE_WRONG ? CAUSE_WRONG_BYTES : CAUSE_ERROR;
	if (judgement->stage == STAGE_LINK && facts->over_tcp)
		return facts->fell_back ? CAUSE_FALLBACK : CAUSE_TCP;
	if (judgement->stage == STAGE_LINK)
		return CAUSE_FABRIC;
	if (judgement->stage == STAGE_DRIVES)
		return blame_drives(facts, judgement->slowest);
	return judgement->stage == STAGE_LIBRARY ? CAUSE_LIBRARY : CAUSE_MOUNT;
}

struct judgement verdict_judge(const struct facts *facts)
{
	struct judgement judgement = { .grade = GRADE_PASS };

	for (enum stage stage = 0; stage < STAGES; stage++) {
		judgement.expected[stage] = expected_of(facts, stage);
		judgement.grades[stage] = grade_of(facts, stage, judgement.expected[stage]);
		if (judgement.grades[stage] > judgement.grade) {
			judgement.grade = judgement.grades[stage];
			judgement.stage = stage;
		}
	}
	for (unsigned i = 1; i < facts->sample_count; i++) {
		if (facts->alone[i] < facts->alone[judgement.slowest])
			judgement.slowest = i;
	}
	judgement.cause = cause_of(facts, &judgement);
	return judgement;
}
