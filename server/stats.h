/* The server's figures, as the JSON document that a STATS request brings back. */
#pragma once

#include "server/io/job.h"

/* The job must have its slot. It is answered later. */
void stats_answer(struct job *job);
