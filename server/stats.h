/* The server's counters, as the JSON document that a STATS request brings back. */
#pragma once

#include "server/job.h"

/* The job must have its slot. */
void stats_answer(struct job *job);
