/* What penstock check concludes, for a made-up server with 400 Gb/s and eight drives. */
#include "client/cli/check/verdict.h"

#include "tests/unit/unit.h"

static struct facts healthy(void)
{
	return (struct facts){
		.nominal = 50,
		.rates = { [STAGE_LINK] = 49, 55, 48, 46 },
		.alone = { 7, 7, 6.8, 7.1, 7, 6.9, 7, 7 },
		.sample_count = 8,
		.compared = 1,
	};
}

static struct facts limited_from(enum stage first, double rate)
{
	struct facts facts = healthy();

	facts.rates[first] = rate;
	for (enum stage stage = MAX(first, STAGE_LIBRARY); stage < STAGES; stage++)
		facts.rates[stage] = rate;
	return facts;
}

#define assert_verdict(facts, wanted_grade, wanted_stage, wanted_cause) \
	do {                                                            \
		struct judgement found = verdict_judge(facts);          \
		assert_int_equal(found.grade, wanted_grade);            \
		assert_int_equal(found.stage, wanted_stage);            \
		assert_int_equal(found.cause, wanted_cause);            \
	} while (0)

TEST(a_loss_is_blamed_only_where_it_arises)
{
	for (enum stage slow = STAGE_LINK; slow <= STAGES; slow++) {
		struct facts facts = slow < STAGES ? limited_from(slow, 20) : healthy();
		struct judgement judgement = verdict_judge(&facts);

		for (enum stage stage = 0; stage < STAGES; stage++)
			assert_int_equal(judgement.grades[stage],
					 stage == slow ? GRADE_SHORT : GRADE_PASS);
		assert_int_equal(judgement.cause == CAUSE_NONE, slow == STAGES);
	}
}

TEST(the_first_of_several_is_named)
{
	struct facts facts = limited_from(STAGE_LIBRARY, 20);

	facts.rates[STAGE_MOUNT] = 1;
	assert_verdict(&facts, GRADE_SHORT, STAGE_LIBRARY, CAUSE_LIBRARY);
	assert_int_equal(verdict_judge(&facts).grades[STAGE_MOUNT], GRADE_SHORT);
}

TEST(a_nominal_speed_in_the_wrong_unit_passes_no_link)
{
	struct facts facts = limited_from(STAGE_LINK, 5);

	facts.nominal /= 1000;
	assert_int_equal(verdict_judge(&facts).grades[STAGE_LINK], GRADE_UNJUDGED);
}

TEST(a_stage_needs_85_percent)
{
	struct facts facts = limited_from(STAGE_MOUNT, 0.851 * 48);

	assert_int_equal(verdict_judge(&facts).grade, GRADE_PASS);
	facts.rates[STAGE_MOUNT] = 0.849 * 48;
	assert_verdict(&facts, GRADE_SHORT, STAGE_MOUNT, CAUSE_MOUNT);
}

TEST(a_slow_link_is_explained_by_its_transport)
{
	struct facts facts = limited_from(STAGE_LINK, 12);

	assert_verdict(&facts, GRADE_SHORT, STAGE_LINK, CAUSE_FABRIC);
	facts.over_tcp = true;
	assert_verdict(&facts, GRADE_SHORT, STAGE_LINK, CAUSE_TCP);
	facts.fell_back = true;
	assert_verdict(&facts, GRADE_SHORT, STAGE_LINK, CAUSE_FALLBACK);
}

TEST(slow_drives_are_explained_by_their_rates_apart)
{
	struct facts facts = limited_from(STAGE_DRIVES, 27);

	assert_verdict(&facts, GRADE_SHORT, STAGE_DRIVES, CAUSE_SHARED_PATH);
	facts.alone[5] = 3.5;
	assert_verdict(&facts, GRADE_SHORT, STAGE_DRIVES, CAUSE_ONE_DRIVE);
	assert_int_equal(verdict_judge(&facts).slowest, 5);
	facts.sample_count = 4;
	assert_verdict(&facts, GRADE_SHORT, STAGE_DRIVES, CAUSE_ALL_DRIVES);
	facts.sample_count = 1;
	facts.alone[0] = 0;
	assert_verdict(&facts, GRADE_SHORT, STAGE_DRIVES, CAUSE_ALL_DRIVES);
}

TEST(one_fast_drive_does_not_make_the_others_lag)
{
	struct facts facts = healthy();

	facts.alone[0] = 14;
	facts.alone[1] = 3;
	for (unsigned i = 0; i < facts.sample_count; i++)
		assert_int_equal(verdict_lags(&facts, i), i == 1);
	facts.alone[1] = 0;
	assert_false(verdict_lags(&facts, 1));
}

TEST(wrong_bytes_outweigh_an_error_and_an_error_a_low_rate)
{
	struct facts facts = limited_from(STAGE_LINK, 12);

	facts.failed[STAGE_MOUNT] = true;
	assert_verdict(&facts, GRADE_FAILED, STAGE_MOUNT, CAUSE_ERROR);
	facts.damaged = 1;
	assert_verdict(&facts, GRADE_WRONG, STAGE_BYTES, CAUSE_WRONG_BYTES);
	facts.damaged = 0;
	facts.mismatch = facts.failed[STAGE_BYTES] = true;
	assert_verdict(&facts, GRADE_WRONG, STAGE_BYTES, CAUSE_WRONG_BYTES);
}

TEST(what_is_unknown_neither_passes_nor_falls_short)
{
	static const enum grade wanted[] = { GRADE_UNMEASURED, GRADE_UNJUDGED, GRADE_UNMEASURED,
					     GRADE_UNJUDGED, GRADE_UNMEASURED };
	struct facts facts = { .rates = { [STAGE_LINK] = 49, [STAGE_LIBRARY] = 1 } };
	struct judgement judgement = verdict_judge(&facts);

	assert_memory_equal(judgement.grades, wanted, sizeof(wanted));
	assert_int_equal(judgement.cause, CAUSE_NONE);
}
