/* Gets the bytes of a job that has its slot: from the drive, or from a block that others share. */
#pragma once

#include "server/io/job.h"

/* Answers the job, or has it done again. Only from a task that may enter a call (stand_in.h). */
void job_read(struct job *job);

/* After disk_resume(): gives back the slots that were stranded on the worker's ring. */
void jobs_recover_slots(struct worker *worker);
