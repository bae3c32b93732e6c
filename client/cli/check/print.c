/* The report of penstock check as plain text. It shows nothing that the JSON lacks. */
#include <json-c/json.h>

#include "client/cli/check/check.h"

#define WIDTH 100

static const char *text_at(json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key));
}

static void print_lines(FILE *output, int indent, json_object *object, const char *key)
{
	json_object *lines = json_object_object_get(object, key);

	for (size_t i = 0; i < json_object_array_length(lines); i++)
		fprintf(output, "%*s%s\n", indent, "",
			json_object_get_string(json_object_array_get_idx(lines, i)));
}

/* For our own words only, which are short. */
static void print_wrapped(FILE *output, const char *heading, const char *text)
{
	int indent = (int)strlen(heading), room = WIDTH - indent;

	for (; *text; heading = "") {
		const char *end = strnlen(text, room) < (size_t)room ? strchr(text, '\0')
								     : memrchr(text, ' ', room);

		fprintf(output, "%-*s%.*s\n", indent, heading, (int)(end - text), text);
		text = end + (*end == ' ');
	}
}

static void print_stages(FILE *output, json_object *stages)
{
	json_object_object_foreach(stages, name, stage)
	{
		fprintf(output, "%-8s %-13s %s\n", name, text_at(stage, "grade"),
			text_at(stage, "detail"));
		print_lines(output, 23, stage, "notes");
	}
}

static void print_sources(FILE *output, json_object *sources)
{
	fputs("\nEach source by itself, without the link:\n", output);
	for (size_t i = 0; i < json_object_array_length(sources); i++) {
		json_object *source = json_object_array_get_idx(sources, i);
		json_object *rate = json_object_object_get(source, "gib_per_second");

		if (rate)
			fprintf(output, "%8.3f GiB/s", json_object_get_double(rate));
		else
			fprintf(output, "%14s", "not measured");
		fprintf(output, "  %s\n", text_at(source, "path"));
		print_lines(output, 18, source, "notes");
	}
}

static void print_commands(FILE *output, json_object *sources)
{
	fputs("\nOn the server, each command must print the digest below it. Run it in the "
	      "directory that holds the\nexport, such as /dev; if the export was given another "
	      "name, put its path in place of that name.\n",
	      output);
	for (size_t i = 0; i < json_object_array_length(sources); i++) {
		json_object *source = json_object_array_get_idx(sources, i);

		if (text_at(source, "command"))
			fprintf(output, "  %s\n  # %s\n", text_at(source, "command"),
				text_at(source, "sha256"));
	}
}

static void print_setup(FILE *output, json_object *setup)
{
	fputc('\n', output);
	json_object_object_foreach(setup, name, value)
		fprintf(output, "%-8s %s\n", name, json_object_get_string(value));
}

void document_print(FILE *output, json_object *document, bool as_json)
{
	if (as_json) {
		fprintf(output, "%s\n",
			json_object_to_json_string_ext(document, JSON_C_TO_STRING_NOSLASHESCAPE));
		return;
	}
	fputs("The doctor's findings on this host:\n", output);
	print_lines(output, 0, document, "doctor");
	print_setup(output, json_object_object_get(document, "setup"));
	print_commands(output, json_object_object_get(document, "sources"));
	print_sources(output, json_object_object_get(document, "sources"));
	fputc('\n', output);
	print_stages(output, json_object_object_get(document, "stages"));
	/* Last, where a terminal leaves it in sight. */
	fprintf(output, "\n%s\n", text_at(document, "summary"));
	print_wrapped(output, "Next: ", text_at(document, "next"));
}
