/* Serves streams. One READ at a time has a slot, and only while the producer has bytes ready. */
#include "server/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "server/io/job.h"

struct stream {
	atomic_uint references;
	_Atomic enum stream_state state;
	char name[WIRE_NAME_MAX + 1];
	struct watch watch;

	struct session *session;
	struct list session_link;
	struct wire_identity identity;
	struct list waiting;
	bool scheduled, ended, acknowledged;
	int error;
	uint64_t position;
};

static void schedule_next(struct stream *stream)
{
	stream->scheduled = true;
	job_schedule(list_pop(&stream->waiting, struct job, entry));
}

static void producer_ready(struct watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, watch);

	if (stream->scheduled || list_empty(&stream->waiting))
		loop_watch(&stream->session->worker->loop, watch, 0);
	else
		schedule_next(stream);
}

static void advance(struct stream *stream)
{
	struct job *job;

	if (stream->scheduled)
		return;
	while (stream->ended && (job = list_pop(&stream->waiting, struct job, entry))) {
		job->reply.position = stream->position;
		job_answer(job, stream->error);
	}
	/* epoll refuses regular files, which are always ready. */
	if (!list_empty(&stream->waiting) &&
	    loop_watch(&stream->session->worker->loop, &stream->watch, EPOLLIN))
		schedule_next(stream);
}

void stream_fill(struct job *job)
{
	struct stream *stream = job->stream;
	ssize_t length = read(stream->watch.fd, job->data, job->request.length);

	if (length < 0 && errno == EAGAIN) {
		job_return_slot(job);
		job->state = JOB_IN_STREAM;
		list_prepend(&stream->waiting, &job->entry);
		stream->scheduled = false;
		advance(stream);
		return;
	}
	if (length < 0) {
		log_line("%s: cannot read the stream: %m", stream->name);
		stream->error = -EIO;
	}
	stream->ended = length <= 0;
	stream->scheduled = false;
	job->reply.position = stream->position;
	job->reply.length = MAX(length, 0);
	stream->position += job->reply.length;
	job_answer(job, stream->error);
	advance(stream);
}

static void take_request(struct stream *stream, struct job *job)
{
	if (job->request.operation == WIRE_FINISH) {
		stream->acknowledged =
			stream->ended && !stream->error && job->request.offset == stream->position;
		job_answer(job, stream->acknowledged ? 0 : -EINVAL);
	} else if (!job->request.length) {
		job_answer(job, -EINVAL);
	} else {
		job->stream = stream;
		job->state = JOB_IN_STREAM;
		job->ticket.lane = (uintptr_t)stream;
		list_append(&stream->waiting, &job->entry);
		advance(stream);
	}
}

bool stream_request(struct job *job)
{
	list_for_each(stream, &job->session->streams, struct stream, session_link) {
		if (wire_same_identity(&stream->identity, &job->request.identity)) {
			take_request(stream, job);
			return true;
		}
	}
	return false;
}

bool streams_still_exported(const struct session *session)
{
	list_for_each(stream, &session->streams, struct stream, session_link) {
		const struct export *export =
			catalog_find(session->worker->catalog, &session->access, stream->name,
				     strlen(stream->name));

		if (!export || export->stream != stream)
			return false;
	}
	return true;
}

static int claim(struct stream *stream, struct job *job)
{
	enum stream_state expected = STREAM_WAITING;

	if (!atomic_compare_exchange_strong(&stream->state, &expected, STREAM_CLAIMED))
		return -EBUSY;
	stream->session = job->session;
	stream->identity = job->reply.attributes.identity;
	list_append(&job->session->streams, &stream_hold(stream)->session_link);
	return 0;
}

void stream_query(struct job *job)
{
	const struct export *export = job->query.export;
	int error = 0;

	job->reply.body = WIRE_BODY_ATTRIBUTES;
	describe_stream(export, job->query.capabilities, &job->reply.attributes);
	if (*job->query.path || job->request.operation == WIRE_LIST)
		error = -ENOTDIR;
	else if (job->request.flags & WIRE_SAME_FILE)
		error = -ESTALE; /* whatever the client had open, it was not this */
	else if (job->request.operation == WIRE_OPEN)
		error = claim(export->stream, job);
	else if (job->request.operation != WIRE_LOOKUP && job->request.operation != WIRE_XATTRS)
		error = -EINVAL;
	if (!error && job->request.operation == WIRE_OPEN && (job->request.flags & WIRE_WALK))
		job->reply.path_permissions = WIRE_FOLD_START;
	job_answer(job, error);
}

/* A stream counts as delivered only now, so that the reply to FINISH is out before we exit. */
void streams_abandon(struct session *session)
{
	struct server *server = session->worker->server;
	struct stream *stream;

	while ((stream = list_pop(&session->streams, struct stream, session_link))) {
		loop_watch(&session->worker->loop, &stream->watch, 0);
		close(stream->watch.fd); /* the producer gets EPIPE */
		stream->watch.fd = -1;
		if (stream->acknowledged)
			log_line("%s: delivered %" PRIu64 " bytes to %s", stream->name,
				 stream->position, session->peer.text);
		else
			log_line("%s: lost the reader %s after %" PRIu64
				 " bytes; the stream is incomplete",
				 stream->name, session->peer.text, stream->position);
		stream->state = stream->acknowledged ? STREAM_DELIVERED : STREAM_BROKEN;
		stream_release(stream);
		loop_post(&server->loop, &server->stream_ended);
	}
}

int stream_open(struct stream **result, const char *name, const char *path, struct failure *failure)
{
	int fd = strcmp(path, "-") != 0 ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)
					: STDIN_FILENO;
	struct stream *stream;

	/* Some descriptor of our own would take its number, and be served. */
	if (fd == STDIN_FILENO && fcntl(fd, F_GETFD) < 0)
		return fail(failure, -EBADF, "standard input is closed; pipe the stream into it");
	if (fd < 0)
		return fail(failure, -errno, "cannot export %s: %m; run as a user who can read it",
			    path);
	stream = calloc(1, sizeof(*stream));
	if (!stream) {
		close(fd);
		return fail(failure, -ENOMEM, "out of memory");
	}
	fcntl(fd, F_SETPIPE_SZ, WIRE_BLOCK_SIZE);
	strncpy(stream->name, name, WIRE_NAME_MAX);
	stream->watch = (struct watch){ .fd = fd, .ready = producer_ready };
	list_init(&stream->waiting);
	*result = stream_hold(stream);
	return 0;
}

struct stream *stream_hold(struct stream *stream)
{
	stream->references++;
	return stream;
}

void stream_release(struct stream *stream)
{
	if (!stream || --stream->references)
		return;
	if (stream->watch.fd >= 0)
		close(stream->watch.fd);
	free(stream);
}

enum stream_state stream_state(const struct stream *stream)
{
	return stream->state;
}
