/* Reports: names of any bytes, the way through JSON, and what a hostile server may send. */
#include "proto/stats/figures.h"

#include "tests/unit/unit.h"

TEST(only_printable_utf8_passes)
{
	static const char *const cases[][2] = {
		{ "caf\xc3\xa9 \xf0\x9f\x8c\x8a\"", "caf\xc3\xa9 \xf0\x9f\x8c\x8a\"" },
		{ "\033[2J\n\x7f\\", "\\x1b[2J\\x0a\\x7f\\x5c" },
		{ "\xc2\x9b", "\\xc2\\x9b" },                   /* C1's own escape */
		{ "\xc0\x9b\xff", "\\xc0\\x9b\\xff" },          /* overlong, and never valid */
		{ "\xed\xa0\x80", "\\xed\\xa0\\x80" },          /* a surrogate */
		{ "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" }, /* beyond Unicode */
		{ "\xe2\x80\xa8", "\\xe2\\x80\\xa8" },          /* a line separator */
		{ "a\xe2\x82", "a\\xe2\\x82" },
	};
	char text[64];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		text_escape(text, sizeof(text), cases[i][0], false);
		assert_string_equal(text, cases[i][1]);
	}
	text_escape(text, 5, "abc\xc3\xa9", false);
	assert_string_equal(text, "abc");
}

static void add_random_row(struct figures *figures, enum group_index group)
{
	char name[TALLY_NAME_SIZE] = {};
	struct sums sums = { .latency_sum = chance_scale(UINT32_MAX) };

	for (size_t i = chance_scale(sizeof(name) - 1); i--;)
		name[i] = (char)chance_between(1, 255);
	for (unsigned i = 0; i < SUM_COUNT; i++)
		sums.values[i] = chance_scale(1ULL << 50);
	sums.latency[chance_between(0, HISTOGRAM_BUCKETS - 1)] = chance_between(1, 1000);
	figures_add_row(figures, group, name, false, group == GROUP_PROCESSES, &sums);
}

PROPERTY(figures_come_back_from_json_as_they_were, 100)
{
	struct figures sent = { .of_mount = chance_one_in(2) }, received = {};
	char *text;

	for (unsigned i = 0; i < 20; i++) {
		figures_add(&sent, chance_between(0, METRIC_COUNT - 1), chance_scale(1ULL << 50));
		add_random_row(&sent, chance_between(0, GROUP_COUNT - 1));
	}
	text = figures_encode(&sent, SIZE_MAX);
	assert_true(figures_decode(&received, text));
	assert_int_equal(received.of_mount, sent.of_mount);
	assert_memory_equal(received.values, sent.values, sizeof(sent.values));
	assert_memory_equal(received.known, sent.known, sizeof(sent.known));
	for (enum group_index group = 0; group < GROUP_COUNT; group++) {
		figures_for_each(row, &sent, group) {
			const struct row *twin = figures_find_row(&received, group, row);

			assert_non_null(twin);
			assert_memory_equal(&twin->sums, &row->sums, sizeof(row->sums));
		}
	}
	free(text);
	figures_destroy(&sent);
	figures_destroy(&received);
}

TEST(a_report_that_is_too_large_keeps_the_busiest_rows)
{
	struct figures sent = {}, received = {};
	char name[16], *text;

	for (unsigned i = 1; i <= 1000; i++) {
		sprintf(name, "%u", i);
		figures_add_row(&sent, GROUP_CLIENTS, name, false, 0,
				&(struct sums){ .values[SUM_bytes] = i });
	}
	assert_null(figures_encode(&sent, 10));
	text = figures_encode(&sent, 16 * KIB);
	assert_in_range(strlen(text), 4 * KIB, 16 * KIB);
	assert_true(figures_decode(&received, text));
	assert_string_equal(received.rows[GROUP_CLIENTS]->name, "1000");
	assert_int_equal(HASH_COUNT(received.rows[GROUP_CLIENTS]) +
				 received.values[METRIC_rows_left_out],
			 1000);
	free(text);
	figures_destroy(&sent);
	figures_destroy(&received);
}

TEST(a_key_keeps_its_counts_when_its_addresses_do_not_fit)
{
	struct figures sent = {}, received = {};
	struct key_row *row = figures_add_key(&sent, "old\n", false);
	char *text;

	assert_null(figures_add_key(&sent, "old\n", false));
	for (; row->hosts < 5000; row->hosts++)
		key_row_list(row, "10.0.0.1\033");
	text = figures_encode(&sent, 16 * KIB);
	assert_true(figures_decode(&received, text));
	assert_string_equal(received.keys->path, "old\\x0a");
	assert_int_equal(received.keys->hosts, 5000);
	assert_in_range(received.keys->address_count, 100, 4999);
	assert_string_equal(received.keys->addresses[0], "10.0.0.1\\x1b");
	free(text);
	figures_destroy(&sent);
	figures_destroy(&received);
}

TEST(a_hostile_report_is_refused_or_made_harmless)
{
	static const char *const refused[] = { "", "[]", "null", "{}", "{\"counters\":7}", "{\"c" };
	struct figures figures = {};

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_false(figures_decode(&figures, refused[i]));
	assert_true(figures_decode(
		&figures,
		"{\"counters\":{\"reads\":-1,\"errors\":\"9\",\"\\u001b\":1},\"version\":"
		"\"\\u001b\","
		"\"keys\":[null,{\"addresses\":7},{\"path\":\"a\",\"addresses\":[null,7]}],"
		"\"served\":[],\"rails\":{},\"files\":[null,7],\"exports\":["
		"{\"name\":\"\\n\xff\",\"bytes\":1,\"transport\":\"\\u009b\\u009b\"},"
		"{\"name\":\"\\\\x0a\xff\",\"bytes\":2,\"pid\":5,\"latency_nanoseconds\":"
		"{\"buckets\":[7,[],[18446744073709551615,1],[null,{}]]}}]}"));
	assert_int_equal(figures.values[METRIC_reads], 0);
	assert_false(figures.known[METRIC_errors]);
	assert_string_equal(figures.version, "\\x1b");
	assert_int_equal(HASH_COUNT(figures.rows[GROUP_EXPORTS]), 1);
	assert_string_equal(figures.rows[GROUP_EXPORTS]->name, "\\x0a\\xff");
	assert_int_equal(figures.rows[GROUP_EXPORTS]->sums.values[SUM_bytes], 3);
	assert_int_equal(figures.rows[GROUP_EXPORTS]->sums.latency[HISTOGRAM_BUCKETS - 1], 1);
	figures_destroy(&figures);
}
