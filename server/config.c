/*
 * Reads the config file. inih splits the lines, which pass through here first, since it reports
 * neither their numbers nor empty sections, and would cut long ones in silence.
 */
#include "server/config.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/key.h"

#define BLANKS " \t"

struct reader {
	struct settings *settings;
	const char *path;
	FILE *file;
	char *text;
	size_t capacity;
	unsigned line;

	const struct setting *table; /* of the present section */
	void *values;
	uint64_t seen; /* a bit for each row of the table */

	int error;
	struct failure *failure;
};

static void trim_end(char *text, size_t length)
{
	while (length && isspace((unsigned char)text[length - 1]))
		length--;
	text[length] = '\0';
}

static char *without_comment(char *text)
{
	size_t length = 0;

	for (; text[length]; length++) {
		if (strchr("#;", text[length]) && (!length || strchr(BLANKS, text[length - 1])))
			break;
	}
	trim_end(text, length);
	return text + strspn(text, BLANKS);
}

static int begin_section(struct reader *reader, const char *header)
{
	char copy[INI_MAX_LINE], *name = copy, *kind;
	size_t length = strlen(header);
	struct wanted_export *export;

	if (header[length - 1] != ']')
		return fail(reader->failure, -EINVAL, "'%s' must end with ]", header);
	snprintf(copy, sizeof(copy), "%.*s", (int)length - 2, header + 1);
	trim_end(copy, strlen(copy));
	name += strspn(name, BLANKS);
	kind = strsep(&name, BLANKS);
	reader->seen = 0;

	if (!strcasecmp(kind, "server") && !name) {
		reader->table = server_settings;
		reader->values = reader->settings;
		return 0;
	}
	if (strcasecmp(kind, "export") != 0 || !name)
		return fail(reader->failure, -EINVAL,
			    "unknown section %s; write [server] or [export NAME]", header);
	name += strspn(name, BLANKS);
	if (*name == '"' || *name == '\'')
		return fail(reader->failure, -EINVAL, "write %s without quotes", header);
	export = settings_add_export(reader->settings);
	if (!export || !(export->name = strdup(name)))
		return fail(reader->failure, -ENOMEM, "out of memory");
	export->line = reader->line;
	reader->table = export_settings;
	reader->values = export;
	return 0;
}

static int prepare_line(struct reader *reader, size_t length, char *line, size_t size)
{
	char *text = reader->text;

	if (strlen(text) != length)
		return fail(reader->failure, -EINVAL, "this is not UTF-8 text; save it as that");
	if (reader->line == 1 && !strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	text = without_comment(text);
	size = MIN(size, INI_MAX_LINE);
	if (strlen(text) >= size)
		return fail(reader->failure, -EINVAL,
			    "the line is longer than %zu bytes; shorten a path with a symlink",
			    size - 1);
	if (*text != '[' && *text && !strchr(text, '='))
		return fail(reader->failure, -EINVAL,
			    "cannot make sense of '%s'; write NAME = VALUE", text);
	snprintf(line, size, "%s", *text == '[' ? "" : text);
	return *text == '[' ? begin_section(reader, text) : 0;
}

static char *next_line(char *line, int size, void *context)
{
	struct reader *reader = context;
	ssize_t length =
		reader->error ? -1 : getline(&reader->text, &reader->capacity, reader->file);

	if (length < 0)
		return NULL;
	reader->line++;
	reader->error = prepare_line(reader, length, line, size);
	return reader->error ? NULL : line;
}

/* Files are named from the folder of the config file, wherever the server was started. */
static int set_file(struct reader *reader, const struct setting *setting, const char *name)
{
	const char *slash = strrchr(reader->path, '/');
	int folder_length = slash && *name && *name != '/' ? (int)(slash + 1 - reader->path) : 0;
	char path[PATH_MAX + INI_MAX_LINE];

	snprintf(path, sizeof(path), "%.*s%s", folder_length, reader->path, name);
	return setting_parse(setting, reader->values, path, reader->failure);
}

static int set(struct reader *reader, const char *name, const char *value)
{
	const struct setting *setting = reader->table ? setting_find(reader->table, name) : NULL;
	uint64_t bit;

	if (!reader->table)
		return fail(reader->failure, -EINVAL,
			    "'%s' is in no section; put [server] or [export NAME] above it", name);
	if (!setting)
		return fail(reader->failure, -EINVAL, "unknown setting '%s'; %s", name,
			    reader->table == export_settings
				    ? "an export has path and key"
				    : "[server] takes the flags in penstockd --help");
	bit = 1ULL << (setting - reader->table);
	if ((reader->seen & bit) && setting->kind != SETTING_TEXTS)
		return fail(reader->failure, -EINVAL, "%s is given twice; remove one", name);
	reader->seen |= bit;
	if (*value == '"' || *value == '\'')
		return fail(reader->failure, -EINVAL, "write %s without quotes", value);
	if (!strcmp(setting->name, "path") || !strcmp(setting->name, "key"))
		return set_file(reader, setting, value);
	return setting_parse(setting, reader->values, value, reader->failure);
}

static int take_setting(void *context, const char *section, const char *name, const char *value)
{
	struct reader *reader = context;
	unsigned keys = reader->settings->keys.count;

	reader->error = set(reader, name, value);
	if (reader->settings->keys.count > keys)
		reader->settings->key_lines[keys] = reader->line;
	return !reader->error;
}

int config_read(struct settings *settings, const char *path, struct failure *failure)
{
	struct reader reader = { settings, path, fopen(path, "re"), .failure = failure };

	if (reader.file)
		ini_parse_stream(next_line, &reader, take_setting, &reader);
	if (!reader.file || ferror(reader.file))
		reader.error = fail(failure, -errno, "cannot read %s: %m; check --config", path);
	else if (reader.error)
		failure_set(failure, "%s:%u: %s", path, reader.line, failure->text);
	if (reader.file)
		fclose(reader.file);
	free(reader.text);
	return reader.error;
}
