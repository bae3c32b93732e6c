/*
 * A guess: where names are looked up one by one, their neighbours will be too. A survey then lists
 * the directory with attributes, so that recall.c can answer the lookups that follow.
 */
#pragma once

#include "client/fs/call.h"

/*
 * Needs the lock of the tables. Whether the names of its kept listing will likely do for whoever
 * lists a directory, and a survey could make up for it if they do not.
 */
bool survey_may_follow(const struct fs *fs, const struct known_directory *known);
/* Needs the lock of the tables. A kept listing has answered a lookup. */
void survey_count_hit(struct fs *fs);
/*
 * Counts a @lookup that nothing remembered could answer. True if a survey of its directory has
 * begun: it goes on with @then when that has ended, or sooner if it is slow.
 */
bool survey_start(struct call *lookup, call_step *then);
