/* Parses each kind of setting, and says what was expected when it cannot. */
#include "proto/base/setting.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"

const struct setting *setting_find(const struct setting *table, const char *name)
{
	for (; table->name; table++) {
		if (!strcasecmp(table->name, name))
			return table;
	}
	return NULL;
}

/* These take digits from *@text and move it on. strtoull and strtod alone accept far more. */
static bool take_integer(const char **text, int base, uint64_t *value)
{
	if (!isdigit((unsigned char)**text))
		return false;
	errno = 0;
	*value = strtoull(*text, (char **)text, base);
	return !errno;
}

static bool take_decimal(const char **text, double *value)
{
	uint64_t whole;
	double place = 1;

	if (!take_integer(text, 10, &whole))
		return false;
	*value = (double)whole;
	if (**text == '.') {
		while (isdigit((unsigned char)*++*text))
			*value += (**text - '0') * (place /= 10);
	}
	return true;
}

static bool parse_integer(const struct setting *setting, const char *text, uint64_t *value)
{
	return take_integer(&text, setting->kind == SETTING_OCTAL ? 8 : 10, value) && !*text &&
	       *value >= setting->minimum && *value <= setting->maximum;
}

static bool within_limits(const struct setting *setting, double number)
{
	return number >= (double)setting->minimum && number <= (double)setting->maximum;
}

static bool parse_size(const struct setting *setting, const char *text, uint64_t *value)
{
	static const char units[] = "KMGT";
	const char *unit;
	double size;

	if (!take_decimal(&text, &size))
		return false;
	text += strspn(text, " ");
	unit = *text ? strchr(units, toupper((unsigned char)*text)) : NULL;
	if (unit) {
		size *= (double)(KIB << (10 * (unit - units)));
		text += 1 + (tolower((unsigned char)text[1]) == 'i');
	}
	if ((*text && strcasecmp(text, "B") != 0) || !within_limits(setting, size))
		return false;
	*value = (uint64_t)size;
	return true;
}

static bool parse_seconds(const struct setting *setting, const char *text, uint64_t *value)
{
	double seconds;

	if (!take_decimal(&text, &seconds) || (*text && strcmp(text, "s") != 0) ||
	    !within_limits(setting, seconds))
		return false;
	*value = (uint64_t)(seconds * SECOND);
	return true;
}

static bool parse_choice(const struct setting *setting, const char *text, uint64_t *value)
{
	const char *word = setting->choices;

	for (*value = 0; *word; ++*value) {
		size_t length = strcspn(word, "|");

		if (strlen(text) == length && !strncasecmp(word, text, length))
			return true;
		word += length + (word[length] == '|');
	}
	return false;
}

static bool parse_cpus(const char *text, cpu_set_t *set)
{
	uint64_t first, last;
	cpu_set_t allowed;

	CPU_ZERO(set);
	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (;; text += 1 + strspn(text + 1, " ")) {
		if (!take_integer(&text, 10, &first))
			return false;
		last = first;
		if (*text == '-' && (text++, !take_integer(&text, 10, &last) || last < first))
			return false;
		for (uint64_t cpu = first; cpu <= last; cpu++) {
			if (cpu >= CPU_SETSIZE || !CPU_ISSET(cpu, &allowed))
				return false;
			CPU_SET(cpu, set);
		}
		if (*text != ',' && *text != ':')
			return !*text;
	}
}

static int keep_text(char **kept, const char *text, struct failure *failure)
{
	free(*kept);
	*kept = strdup(text);
	return *kept ? 0 : fail(failure, -ENOMEM, "out of memory");
}

static int parse_value(const struct setting *setting, void *field, const char *text,
		       struct failure *wanted)
{
	uint64_t low = setting->minimum, high = setting->maximum;
	struct setting_texts *texts = field;

	switch (setting->kind) {
	case SETTING_FLAG:
		return fail(wanted, -EINVAL, "it takes no value");
	case SETTING_NUMBER:
		if (parse_integer(setting, text, field))
			return 0;
		return fail(wanted, -EINVAL, "give a whole number from %" PRIu64 " to %" PRIu64,
			    low, high);
	case SETTING_OCTAL:
		if (parse_integer(setting, text, field))
			return 0;
		return fail(wanted, -EINVAL, "give an octal number up to 0%" PRIo64, high);
	case SETTING_SIZE:
		if (parse_size(setting, text, field))
			return 0;
		return fail(wanted, -EINVAL,
			    "give a size from %" PRIu64 "%s to %" PRIu64 "G, such as 64M",
			    low < MIB ? low : low / MIB, low < MIB ? "" : "M", high / GIB);
	case SETTING_SECONDS:
		if (parse_seconds(setting, text, field))
			return 0;
		return fail(wanted, -EINVAL, "give seconds from %" PRIu64 " to %" PRIu64, low,
			    high);
	case SETTING_CHOICE:
		if (parse_choice(setting, text, field))
			return 0;
		return fail(wanted, -EINVAL, "give one of %s", setting->choices);
	case SETTING_CPUS:
		if (parse_cpus(text, field))
			return 0;
		return fail(wanted, -EINVAL,
			    "give a list such as 0-3,8 of CPUs that this process may use");
	case SETTING_TEXT:
		return keep_text(field, text, wanted);
	case SETTING_TEXTS:
		if (texts->count < SETTING_TEXTS_MAX)
			return keep_text(&texts->items[texts->count++], text, wanted);
		return fail(wanted, -EINVAL, "give it %d times at most", SETTING_TEXTS_MAX);
	}
	return -EINVAL;
}

int setting_parse(const struct setting *setting, void *values, const char *value,
		  struct failure *failure)
{
	void *field = (char *)values + setting->offset;
	int error;

	if (setting->kind == SETTING_FLAG && !value) {
		*(bool *)field = true;
		return 0;
	}
	if (setting->kind != SETTING_FLAG && (!value || !*value))
		return fail(failure, -EINVAL, "%s needs a value: write %s=%s", setting->name,
			    setting->name, setting->choices ?: "VALUE");
	error = parse_value(setting, field, value, failure);
	if (error)
		failure_set(failure, "bad %s '%.200s': %s", setting->name, value, failure->text);
	return error;
}

void settings_free(const struct setting *table, void *values)
{
	for (; table->name; table++) {
		void *field = (char *)values + table->offset;
		struct setting_texts *texts = field;

		if (table->kind == SETTING_TEXT) {
			free(*(char **)field);
			*(char **)field = NULL;
		}
		while (table->kind == SETTING_TEXTS && texts->count) {
			free(texts->items[--texts->count]);
			texts->items[texts->count] = NULL;
		}
	}
}
