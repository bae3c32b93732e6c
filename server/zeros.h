/*
 * Answers ZEROS, with which a client measures the link alone. The bytes come from a block that
 * nothing ever writes to, and never from a slot, which may hold what another client has read.
 */
#pragma once

#include "proto/base/arena.h"

struct job;
struct worker;

/* A worker's own, made at the first request. */
struct zeros {
	struct arena arena;
	int region;
};

void zeros_answer(struct job *job);
void zeros_destroy(struct worker *worker);
