/* Asynchronous reads: each is cut at block boundaries into pieces that fly side by side. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/library.h"

/* One read, from submit to reap. Each request takes the next piece when it is done with its own. */
struct transfer {
	struct list entry;
	struct penstock_queue *queue;
	struct penstock_read read;
	int region, error;
	uint64_t started, length; /* the length shrinks when a piece finds the end of the file */
	unsigned request_count, flying;
	struct request requests[];
};

static void piece_done(struct request *request);

static void start_piece(struct transfer *transfer, struct request *request, uint64_t now)
{
	const struct penstock_file *file = transfer->read.file;
	uint64_t offset = transfer->read.offset + transfer->started;
	uint64_t timeout = file->connection ? 0 : file->server->client->options.timeout;

	*request = (struct request){
		.operation = file->operation ?: WIRE_READ,
		.flags = file->flags,
		.identity = file->identity,
		.offset = offset,
		.length = wire_first_piece(offset, transfer->length - transfer->started),
		.buffer = (char *)transfer->read.buffer + transfer->started,
		.region = transfer->region,
		.path = file->path,
		.deadline = clock_deadline(now, timeout),
		.done = piece_done,
		.context = transfer,
		.stream_connection = file->connection,
	};
	transfer->started += request->length;
	transfer->flying++;
	queue_submit(transfer->queue->core, request);
}

/* Once a byte is missing, nothing behind it may look like data or like the end. */
static int follow_stream(struct penstock_file *stream, const struct request *request)
{
	stream->error = stream->error ?: request->error;
	if (!stream->error && request->reply.position != stream->position)
		stream->error = -EPROTO;
	if (!stream->error) {
		stream->position += request->received;
		stream->ended = !request->received;
	}
	return stream->error;
}

static void piece_done(struct request *request)
{
	struct transfer *transfer = request->context;
	struct penstock_queue *queue = transfer->queue;
	uint64_t end = request->offset + request->received - transfer->read.offset;
	int error = request->stream_connection ? follow_stream(transfer->read.file, request)
					       : request->error;

	transfer->flying--;
	transfer->error = transfer->error ?: error;
	if (request->received < request->length)
		transfer->length = MIN(transfer->length, end);
	if (!transfer->error && transfer->started < transfer->length)
		start_piece(transfer, request, queue->background.loop.now);
	if (transfer->flying)
		return;
	if (queue->ready_fd >= 0 && list_empty(&queue->finished))
		eventfd_write(queue->ready_fd, 1);
	list_append(&queue->finished, &transfer->entry);
}

static int check_read(const struct penstock_queue *queue, const struct penstock_read *read)
{
	const struct penstock_file *file = read->file;

	if (!file || file->server != queue->server)
		return library_fail(-EBADF, "a read needs a file of its queue's own server");
	if (read->offset > INT64_MAX || read->length > INT64_MAX - read->offset)
		return library_fail(-EINVAL, "%.400s: a read must end below offset 2^63",
				    file->path);
	if (file->connection && (file->queue != queue || read->offset || !read->length))
		return library_fail(-ESPIPE,
				    "%.400s is a stream; read it on the queue that opened it, with "
				    "offset 0 and a length",
				    file->path);
	return 0;
}

static int transfer_create(struct penstock_queue *queue, const struct penstock_read *read,
			   struct list *batch)
{
	uint64_t length, pieces;
	struct transfer *transfer;
	int region, error = check_read(queue, read);

	if (error)
		return error;
	region = region_hold(queue->server, read->buffer, read->length);
	if (region < 0)
		return library_fail(region,
				    "the %" PRIu64 " bytes at %p are not within one registered "
				    "region; see penstock_register()",
				    read->length, read->buffer);
	length = read->file->connection ? MIN(read->length, WIRE_BLOCK_SIZE) : read->length;
	pieces = howmany(read->offset % WIRE_BLOCK_SIZE + length, WIRE_BLOCK_SIZE);
	pieces = MIN(MAX(pieces, 1), queue->server->client->options.depth);
	transfer = malloc(sizeof(*transfer) + pieces * sizeof(struct request));
	if (!transfer) {
		region_release(queue->server, region);
		return library_fail(-ENOMEM, "out of memory");
	}
	*transfer = (struct transfer){
		.queue = queue,
		.read = *read,
		.region = region,
		.length = length,
		.request_count = pieces,
	};
	read->file->references++;
	list_append(batch, &transfer->entry);
	return 0;
}

static void transfer_destroy(struct transfer *transfer)
{
	region_release(transfer->queue->server, transfer->region);
	library_file_release(transfer->read.file);
	free(transfer);
}

static void destroy_all(struct list *transfers)
{
	struct transfer *transfer;

	while ((transfer = list_pop(transfers, struct transfer, entry)))
		transfer_destroy(transfer);
}

int penstock_submit(struct penstock_queue *queue, const struct penstock_read *reads, unsigned count)
{
	int error = library_check_process(queue->server);
	uint64_t now = clock_now();
	struct transfer *transfer;
	struct list batch;

	if (!error && count > PENSTOCK_QUEUE_MAX - queue->held)
		return library_fail(-EAGAIN, "a queue holds %d reads at most; reap some first",
				    PENSTOCK_QUEUE_MAX);
	list_init(&batch);
	for (unsigned i = 0; i < count && !error; i++)
		error = transfer_create(queue, &reads[i], &batch);
	if (error) {
		destroy_all(&batch);
		return error;
	}
	queue->held += count;
	background_enter(&queue->background);
	while ((transfer = list_pop(&batch, struct transfer, entry))) {
		for (unsigned i = 0; i < transfer->request_count; i++)
			start_piece(transfer, &transfer->requests[i], now);
	}
	loop_settle(&queue->background.loop); /* sends them */
	background_leave(&queue->background);
	return 0;
}

static int explain_read(const struct penstock_file *file, int error)
{
	if (!file->connection || error != -ECONNRESET)
		return library_explain(file->server, file->path, error);
	return library_fail(error,
			    "%s:/%s: lost the connection after %" PRIu64
			    " bytes; the stream is incomplete, so start it again at both ends",
			    file->server->client->routes[0].name, file->path, file->position);
}

static struct penstock_completion retire(struct transfer *transfer)
{
	struct penstock_completion completion = { transfer->read.tag, (int64_t)transfer->length };

	if (transfer->error)
		completion.result = explain_read(transfer->read.file, transfer->error);
	transfer_destroy(transfer);
	return completion;
}

static void await_completion(struct penstock_queue *queue, int milliseconds)
{
	uint64_t deadline = milliseconds < 0 ? NEVER : clock_now() + milliseconds * MILLISECOND;
	struct loop *loop = &queue->background.loop;

	while (queue->held && list_empty(&queue->finished)) {
		loop_turn(loop, milliseconds ? deadline : 0);
		if (loop->now >= deadline)
			break;
	}
}

int penstock_reap(struct penstock_queue *queue, struct penstock_completion *completions,
		  unsigned capacity, int milliseconds)
{
	int error = library_check_process(queue->server);
	struct transfer *transfer;
	unsigned count = 0;
	eventfd_t signals;

	if (error || !capacity)
		return error;
	background_enter(&queue->background);
	await_completion(queue, milliseconds);
	while (count < capacity && (transfer = list_pop(&queue->finished, struct transfer, entry)))
		completions[count++] = retire(transfer);
	if (queue->ready_fd >= 0 && count && list_empty(&queue->finished))
		eventfd_read(queue->ready_fd, &signals);
	background_leave(&queue->background);
	queue->held -= count;
	return (int)count;
}

int penstock_queue_fd(struct penstock_queue *queue)
{
	int error = library_check_process(queue->server);

	if (error || queue->ready_fd >= 0)
		return error ?: queue->ready_fd;
	background_enter(&queue->background);
	queue->ready_fd = eventfd(!list_empty(&queue->finished), EFD_CLOEXEC | EFD_NONBLOCK);
	if (queue->ready_fd < 0)
		error = library_fail(-errno, "cannot make a descriptor: %m");
	/* A caller who waits in poll() turns no loop. */
	queue->background.prompt = !error;
	background_leave(&queue->background);
	return error ?: queue->ready_fd;
}

int library_queue_call(struct penstock_queue *queue, struct request *request)
{
	int error;

	background_enter(&queue->background);
	error = queue_call(queue->core, request);
	background_leave(&queue->background);
	return error;
}

int penstock_finish_stream(struct penstock_queue *queue, struct penstock_file *stream)
{
	struct request request = { WIRE_FINISH, .identity = stream->identity, .path = stream->path,
				   .stream_connection = stream->connection };
	int error = library_check_process(queue->server);

	if (error)
		return error;
	if (stream->queue != queue)
		return library_fail(-EINVAL, "%.400s is no stream of this queue", stream->path);
	background_enter(&queue->background);
	request.offset = stream->position;
	if (stream->ended)
		error = explain_read(stream, queue_call(queue->core, &request));
	else
		error = library_fail(-EINVAL, "%s: read the stream to its end first", stream->path);
	background_leave(&queue->background);
	return error;
}

int library_queue_create(struct penstock *server, struct penstock_queue **result)
{
	const struct options *options = &server->client->options;
	struct penstock_queue *queue = calloc(1, sizeof(*queue));
	int error = queue ? background_start(&queue->background, options_spin(options)) : -ENOMEM;

	if (error) {
		free(queue);
		return library_fail(error, "cannot make a queue: %s", strerror(-error));
	}
	queue->server = server;
	queue->ready_fd = -1;
	list_init(&queue->finished);
	background_enter(&queue->background);
	error = queue_create(&queue->core, server->client, &queue->background.loop, options->depth,
			     &library_failure);
	error = error ?: queue_connect(queue->core, &library_failure);
	background_leave(&queue->background);
	if (error)
		library_queue_destroy(queue);
	else
		*result = queue;
	return error;
}

void library_queue_destroy(struct penstock_queue *queue)
{
	background_enter(&queue->background);
	queue_destroy(queue->core);
	background_leave(&queue->background);
	background_stop(&queue->background);
	destroy_all(&queue->finished);
	if (queue->ready_fd >= 0)
		close(queue->ready_fd);
	free(queue);
}

int penstock_queue_create(struct penstock *server, struct penstock_queue **queue)
{
	int error = library_check_process(server) ?: library_queue_create(server, queue);

	server->handles += !error;
	return error;
}

void penstock_queue_destroy(struct penstock_queue *queue)
{
	struct penstock *server = queue ? queue->server : NULL;

	if (!server || library_check_process(server))
		return;
	library_queue_destroy(queue);
	server->handles--;
}
