/* Figures to JSON and back. docs/monitoring.md describes the document. */
#include <json-c/json.h>

#include "proto/stats/figures.h"

#define LATENCY_KEY "latency_nanoseconds"
/* Keys and their addresses are small, so a report that is cut keeps more of them. */
#define KEYS_PER_ROW 16ULL

static json_object *put(json_object *object, const char *key, json_object *value)
{
	json_object_object_add(object, key, value);
	return value;
}

static void put_number(json_object *object, const char *key, uint64_t value)
{
	put(object, key, json_object_new_uint64(value));
}

static void put_text(json_object *object, const char *key, const char *text)
{
	if (*text)
		put(object, key, json_object_new_string(text));
}

static void put_sums(json_object *object, const struct sums *sums)
{
	json_object *latency, *buckets;

	for (unsigned i = 0; i < SUM_COUNT; i++)
		put_number(object, sum_metrics[i].key, sums->values[i]);
	latency = put(object, LATENCY_KEY, json_object_new_object());
	put_number(latency, "sum", sums->latency_sum);
	for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
		put_number(latency, percentiles[i].name,
			   histogram_percentile(sums->latency, percentiles[i].fraction));
	buckets = put(latency, "buckets", json_object_new_array());
	for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
		json_object *pair = sums->latency[i] ? json_object_new_array_ext(2) : NULL;

		if (pair) {
			json_object_array_add(pair, json_object_new_uint64(histogram_floor(i)));
			json_object_array_add(pair, json_object_new_uint64(sums->latency[i]));
			json_object_array_add(buckets, pair);
		}
	}
}

static json_object *encode_row(const struct row *row, enum group_index group)
{
	json_object *object = json_object_new_object();

	put(object, groups[group].name_key, json_object_new_string(row->name));
	put_text(object, "transport", row->transport);
	if (group == GROUP_PROCESSES) {
		put_number(object, "pid", row->pid);
		put_number(object, "uid", row->uid);
	}
	put_sums(object, &row->sums);
	return object;
}

/* Returns how many keys were left out. */
static unsigned put_keys(json_object *document, const struct key_row *keys, uint64_t most)
{
	json_object *list = put(document, "keys", json_object_new_array());

	for (const struct key_row *row = keys; row && json_object_array_length(list) < most;
	     row = row->hh.next) {
		json_object *object = json_object_new_object(), *addresses;

		put(object, "path", json_object_new_string(row->path));
		put_number(object, "connections", row->connections);
		put_number(object, "hosts", row->hosts);
		addresses = put(object, "addresses", json_object_new_array());
		for (unsigned i = 0; i < MIN(row->address_count, most); i++)
			json_object_array_add(addresses, json_object_new_string(row->addresses[i]));
		json_object_array_add(list, object);
	}
	return HASH_COUNT(keys) - json_object_array_length(list);
}

static char *encode(const struct figures *figures, unsigned most_rows)
{
	json_object *document = json_object_new_object(), *counters = json_object_new_object();
	uint64_t left_out = figures->values[METRIC_rows_left_out];
	const char *text;
	char *copy;

	put_text(document, "role", figures->of_mount ? "mount" : "server");
	put_text(document, "version", figures->version);
	put_text(document, "source", figures->source);
	put_text(document, "transport", figures->transport);
	for (unsigned i = 0; i < METRIC_COUNT; i++) {
		if (figures->known[i])
			put_number(metrics[i].kind == KIND_COUNTER ? counters : document,
				   metrics[i].key, figures->values[i]);
	}
	put(document, "counters", counters);
	put_sums(put(document, "served", json_object_new_object()), &figures->served);
	for (enum group_index group = 0; group < GROUP_COUNT; group++) {
		json_object *list = put(document, groups[group].plural, json_object_new_array());

		figures_for_each(row, figures, group) {
			if (json_object_array_length(list) < most_rows)
				json_object_array_add(list, encode_row(row, group));
			else
				left_out++;
		}
	}
	if (figures->keys)
		left_out += put_keys(document, figures->keys, KEYS_PER_ROW * most_rows);
	if (left_out)
		put_number(document, metrics[METRIC_rows_left_out].key, left_out);
	text = json_object_to_json_string_ext(document, JSON_C_TO_STRING_NOSLASHESCAPE);
	copy = text ? strdup(text) : NULL;
	json_object_put(document);
	return copy;
}

char *figures_encode(struct figures *figures, size_t limit)
{
	unsigned most_rows = HASH_COUNT(figures->keys);

	figures_sort(figures);
	for (enum group_index group = 0; group < GROUP_COUNT; group++)
		most_rows = MAX(most_rows, HASH_COUNT(figures->rows[group]));
	for (const struct key_row *row = figures->keys; row; row = row->hh.next)
		most_rows = MAX(most_rows, row->address_count);
	for (;; most_rows /= 2) {
		char *text = encode(figures, most_rows);

		if (!text || strlen(text) <= limit)
			return text;
		free(text);
		if (!most_rows)
			return NULL;
	}
}

/* NULL also if the member has another type. */
static json_object *get(json_object *object, const char *key, json_type type)
{
	json_object *value = json_object_object_get(object, key);

	return json_object_is_type(value, type) ? value : NULL;
}

static uint64_t get_number(json_object *object, const char *key)
{
	return json_object_get_uint64(get(object, key, json_type_int));
}

static const char *get_text(json_object *object, const char *key)
{
	return json_object_get_string(get(object, key, json_type_string)) ?: "";
}

static size_t length_of(json_object *list)
{
	return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

static struct sums get_sums(json_object *object)
{
	json_object *latency = get(object, LATENCY_KEY, json_type_object);
	json_object *buckets = get(latency, "buckets", json_type_array);
	struct sums sums = { .latency_sum = get_number(latency, "sum") };

	for (unsigned i = 0; i < SUM_COUNT; i++)
		sums.values[i] = get_number(object, sum_metrics[i].key);
	for (size_t i = 0; i < length_of(buckets); i++) {
		json_object *pair = json_object_array_get_idx(buckets, i);

		if (length_of(pair) == 2)
			sums.latency[histogram_bucket(
				json_object_get_uint64(json_object_array_get_idx(pair, 0)))] +=
				json_object_get_uint64(json_object_array_get_idx(pair, 1));
	}
	return sums;
}

#define GET_TEXT(owner, field, object) \
	text_escape((owner)->field, sizeof((owner)->field), get_text(object, #field), true)

static void decode_row(struct figures *figures, enum group_index group, json_object *object)
{
	struct sums sums = get_sums(object);
	struct row *row =
		figures_add_row(figures, group, get_text(object, groups[group].name_key), true,
				group == GROUP_PROCESSES ? get_number(object, "pid") : 0, &sums);

	if (row) {
		row->uid = get_number(object, "uid");
		GET_TEXT(row, transport, object);
	}
}

static void decode_key(struct figures *figures, json_object *object)
{
	struct key_row *row = figures_add_key(figures, get_text(object, "path"), true);
	json_object *addresses = get(object, "addresses", json_type_array);

	if (!row)
		return;
	row->connections = get_number(object, "connections");
	row->hosts = get_number(object, "hosts");
	for (size_t i = 0; i < length_of(addresses); i++) {
		json_object *address = json_object_array_get_idx(addresses, i);

		if (json_object_is_type(address, json_type_string))
			key_row_list(row, json_object_get_string(address));
	}
}

bool figures_decode(struct figures *figures, const char *text)
{
	json_object *document = json_tokener_parse(text);
	json_object *counters = get(document, "counters", json_type_object);
	json_object *keys = get(document, "keys", json_type_array);

	figures->of_mount = !strcmp(get_text(document, "role"), "mount");
	GET_TEXT(figures, version, document);
	GET_TEXT(figures, source, document);
	GET_TEXT(figures, transport, document);
	for (unsigned i = 0; i < METRIC_COUNT; i++) {
		json_object *value = get(metrics[i].kind == KIND_COUNTER ? counters : document,
					 metrics[i].key, json_type_int);

		if (value)
			figures_add(figures, i, json_object_get_uint64(value));
	}
	figures->served = get_sums(get(document, "served", json_type_object));
	for (enum group_index group = 0; group < GROUP_COUNT; group++) {
		json_object *list = get(document, groups[group].plural, json_type_array);

		for (size_t i = 0; i < length_of(list); i++)
			decode_row(figures, group, json_object_array_get_idx(list, i));
	}
	for (size_t i = 0; i < length_of(keys); i++)
		decode_key(figures, json_object_array_get_idx(keys, i));
	json_object_put(document);
	return counters;
}
