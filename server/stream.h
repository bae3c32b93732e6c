/*
 * Streams: standard input or a FIFO, consumed once and in order by the first session that opens it.
 * Bytes are taken from the producer only for a waiting READ, which is all the back-pressure needed.
 * Once a stream is claimed, only its session's thread touches it.
 */
#pragma once

#include "proto/base/log.h"

struct job;
struct session;
struct stream;

enum stream_state {
	STREAM_WAITING,
	STREAM_CLAIMED,
	STREAM_DELIVERED,
	STREAM_BROKEN
};

/* @path is a FIFO, or "-". */
int stream_open(struct stream **stream, const char *name, const char *path,
		struct failure *failure);
struct stream *stream_hold(struct stream *stream);
void stream_release(struct stream *stream);
enum stream_state stream_state(const struct stream *stream);

/* Answers a query whose export is a stream. OPEN claims it. */
void stream_query(struct job *job);
/* Takes a READ or FINISH if it is for one of the session's streams. */
bool stream_request(struct job *job);
/* Reads into the slot that the job has been given. */
void stream_fill(struct job *job);
/* Whether the worker's catalog lets the session go on with all streams that it has claimed. */
bool streams_still_exported(const struct session *session);
/* The session has closed and its jobs are gone. */
void streams_abandon(struct session *session);
