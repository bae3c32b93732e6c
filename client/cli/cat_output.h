/* Where penstock cat's bytes go: standard output, and the progress line on a terminal. */
#pragma once

#include "proto/base/macros.h"

#define OUTPUT_REFRESH_MILLISECONDS 250

struct output {
	uint64_t written;
	uint64_t expected; /* in all, as far as the sources are known; 0 with a stream */
	uint64_t started_at, shown_at;
	bool shows_progress;
};

void output_begin(struct output *output);
/* Writes all of it. Describes any error in library_failure. */
int output_write(struct output *output, const char *bytes, size_t length);
void output_refresh(struct output *output);
void output_end(struct output *output);
