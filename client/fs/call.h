/*
 * A call is a request of the kernel, other than READ, that has to wait. It goes from step to step,
 * on one worker at a time. A step owns the request, and ends by answering or by waiting again;
 * while it waits the watchdog may answer, and then the call ends without another step.
 * A caller without a unique makes a call of our own, which nobody answers.
 */
#pragma once

#include "client/fs/state.h"
#include "proto/base/pool.h"

struct call;
typedef void call_step(struct call *call);

/* Each operation puts this first in a struct of its own. */
struct call {
	struct fs *fs;
	struct fs_worker *worker;
	struct waiter waiter;
	struct node *node; /* held */
	char *path;
	call_step *next;
	struct request request;
	struct claim claim; /* its slot has the request's data */
	struct timer wake;
	bool asked_again;

	struct {
		call_step *then;
		struct node *from;
		unsigned probes;
		bool passed;
	} access;
	struct {
		call_step *then;
		struct work work;
		uint64_t size;
		bool asked, done;
	} resize;
	struct {
		bool (*answer)(struct call *call);
		uint64_t about;
		enum wire_operation operation;
		bool overdue;
		struct list entry;
	} outage;
};

/* A call of @size about @node, or about @name in it. NULL if it has had to answer with an error. */
void *call_create(struct fs_worker *worker, const struct caller *caller, size_t size,
		  struct node *node, const char *name);
/* A request about @node at @path. The server checks that the path still leads to it. */
struct request request_about(const struct node *node, enum wire_operation operation,
			     const char *path);
/* Sends call->request, once it has a slot if it has a length. */
void call_send(struct call *call, call_step *next);
/* Goes without data if no slot is to be had at once. */
void call_send_now(struct call *call, call_step *next);

/* For any other wait. Resume it on its worker, or wake it from any thread. */
void call_suspend(struct call *call, call_step *next);
void call_resume(struct call *call);
void call_wake(struct call *call);
void call_sleep(struct call *call, uint64_t until, call_step *next);

/* These end it. The first is for a call that has answered, and may come from any @worker. */
void call_destroy(struct call *call, struct fs_worker *worker);
void call_reply(struct call *call, const void *data, size_t size);
void call_fail(struct call *call, int error);
