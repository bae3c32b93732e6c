/* penstock cat. Blocks arrive in any order in a ring of buffers, and leave it in order. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "client/cli/cat_output.h"
#include "client/cli/source.h"

#define RANGE_MAX (1ULL << 53) /* sizes are parsed exactly up to here */
#define PENDING INT64_MIN

/* From here on, receiving beside a write pays for waking the thread that does it. */
#define SLOW_WRITE (100 * MICROSECOND)

/* A stream's reads bring what is ready, seldom a block, so whole blocks would be mostly waste. */
#define STREAM_PIECE (256 * KIB)

struct flags {
	uint64_t offset, length;
};

struct slot {
	uint64_t asked;
	int64_t result;
};

struct cat {
	const struct flags *flags;
	const struct options *options;
	struct output output;

	/* For the present host. */
	struct penstock *server;
	struct penstock_queue *queue;
	struct arena arena;
	size_t arena_wanted;

	/* For the present source. */
	const char *source;
	struct penstock_file *file;
	bool is_stream;
	uint64_t next_offset, end;
	uint64_t submitted, written; /* counts of blocks, and so places in the ring */
	size_t memory, slot_size;
	unsigned slot_count;
	struct slot slots[DEPTH_MAX];
};

static char *buffer_of(const struct cat *cat, unsigned index)
{
	return cat->arena.base + index * cat->slot_size;
}

static int make_room(struct cat *cat)
{
	uint64_t blocks = (cat->end - cat->next_offset) / WIRE_BLOCK_SIZE + 2;
	size_t size = MIN(MIN(blocks, cat->options->depth) * cat->slot_size, cat->memory);
	int error = 0;

	if (size > cat->arena_wanted) {
		library_arena_destroy(cat->server, &cat->arena);
		error = library_arena_create(cat->server, &cat->arena, size, 1);
		cat->arena_wanted = size;
	}
	cat->slot_count = MIN(size, cat->arena.size) / cat->slot_size;
	return error;
}

static int fill_ring(struct cat *cat)
{
	struct penstock_read reads[DEPTH_MAX];
	unsigned count = 0;

	while (cat->next_offset < cat->end && cat->submitted - cat->written < cat->slot_count) {
		unsigned index = cat->submitted++ % cat->slot_count;
		uint64_t length = wire_first_piece(
			cat->next_offset, MIN(cat->end - cat->next_offset, cat->slot_size));

		reads[count++] = (struct penstock_read){ cat->file, buffer_of(cat, index), length,
							 cat->next_offset, index };
		cat->slots[index] = (struct slot){ length, PENDING };
		cat->next_offset += cat->is_stream ? 0 : length;
	}
	return count ? penstock_submit(cat->queue, reads, count) : 0;
}

static void await_slot(struct cat *cat, const struct slot *slot)
{
	while (slot->result == PENDING) {
		struct penstock_completion completions[64];
		int count = penstock_reap(cat->queue, completions, ARRAY_SIZE(completions),
					  OUTPUT_REFRESH_MILLISECONDS);

		for (int i = 0; i < count; i++)
			cat->slots[completions[i].tag].result = completions[i].result;
		output_refresh(&cat->output);
	}
}

static int write_next(struct cat *cat)
{
	unsigned index = cat->written++ % cat->slot_count;
	const struct slot *slot = &cat->slots[index];
	uint64_t began;
	int error;

	await_slot(cat, slot);
	if (slot->result < 0)
		return (int)slot->result;
	began = clock_now();
	error = output_write(&cat->output, buffer_of(cat, index), slot->result);
	cat->queue->background.prompt = clock_now() - began > SLOW_WRITE;

	if (cat->is_stream && !slot->result)
		cat->end = 0;
	if (!error && !cat->is_stream && (uint64_t)slot->result < slot->asked)
		return library_fail(-ENODATA, "%.400s has shrunk while it was read; read it again",
				    cat->source);
	return error;
}

static int copy(struct cat *cat)
{
	int error = make_room(cat);

	log_release(!error);
	cat->submitted = cat->written = 0;
	while (!error && (cat->next_offset < cat->end || cat->written < cat->submitted))
		error = fill_ring(cat) ?: write_next(cat);
	return error;
}

static int copy_file(struct cat *cat, uint64_t size)
{
	uint64_t offset = cat->flags->offset, length = cat->flags->length;
	uint64_t wanted_end = length == SETTING_UNSET ? MAX(offset, size) : offset + length;
	int error;

	cat->next_offset = MIN(offset, size);
	cat->end = MIN(wanted_end, size);
	cat->output.expected = cat->output.written + cat->end - cat->next_offset;
	error = copy(cat);
	if (!error && wanted_end > size)
		return library_fail(
			-ENODATA, "%.400s has only %" PRIu64 " bytes, and the range needs %" PRIu64,
			cat->source, size, wanted_end);
	return error;
}

static int copy_stream(struct cat *cat)
{
	int error;

	if (cat->flags->offset || cat->flags->length != SETTING_UNSET)
		return library_fail(-ESPIPE,
				    "%.400s is a stream, which is read whole; leave out --offset "
				    "and --length",
				    cat->source);
	cat->next_offset = cat->output.expected = 0;
	cat->end = UINT64_MAX;
	/* A stream has one reader only, so all else that can fail comes before the claim. */
	error = make_room(cat);
	error = error ?: penstock_open_stream(cat->queue, source_path(cat->source), &cat->file);
	error = error ?: copy(cat);
	return error ?: penstock_finish_stream(cat->queue, cat->file);
}

static void leave_host(struct cat *cat)
{
	if (!cat->server)
		return;
	/* A server may exit as its stream is let go, and that is no loss to report. */
	log_hold();
	penstock_queue_destroy(cat->queue);
	library_arena_destroy(cat->server, &cat->arena);
	penstock_disconnect(cat->server);
	log_release(false);
	cat->server = NULL;
	cat->queue = NULL;
	cat->arena_wanted = 0;
}

static int copy_source(struct cat *cat, const char *source)
{
	struct penstock_attributes attributes;
	int error = 0;

	if (!cat->source || !source_same_host(source, cat->source)) {
		leave_host(cat);
		error = source_connect(source, cat->options, &cat->server);
		error = error ?: penstock_queue_create(cat->server, &cat->queue);
	}
	cat->source = source;
	cat->file = NULL;
	error = error ?: penstock_open(cat->server, source_path(source), &cat->file, &attributes);
	cat->is_stream = error == -ESPIPE;
	cat->slot_size = cat->is_stream ? STREAM_PIECE : WIRE_BLOCK_SIZE;
	if (cat->is_stream)
		error = copy_stream(cat);
	else if (!error)
		error = copy_file(cat, attributes.size);
	penstock_close(cat->file);
	return error;
}

static int run(struct invocation *invocation, struct failure *failure)
{
	struct cat cat = { .flags = invocation->flags,
			   .options = &invocation->options,
			   .memory = source_memory(&invocation->options) };
	int error = 0, status;

	if (sources_check(invocation, failure))
		return EXIT_USAGE;
	/* Or a socket would get its number, and the data with it. */
	if (fcntl(STDOUT_FILENO, F_GETFD) < 0)
		return fail(failure, EXIT_FAILURE, "standard output is closed; redirect it");
	log_hold();
	output_begin(&cat.output);
	/* After a gap, nothing more is written. */
	for (unsigned i = 0; i < invocation->operand_count && !error; i++)
		error = copy_source(&cat, invocation->operands[i]);
	output_end(&cat.output);
	status = source_status(error, failure);
	leave_host(&cat);
	/* Where SIGPIPE is ignored, a closed pipe is still no news to whoever closed it. */
	if (error == -EPIPE)
		failure->text[0] = '\0';
	return status;
}

const struct command cat_command = {
	.name = "cat",
	.synopsis = "HOST:/PATH... [--offset SIZE] [--length SIZE] [-o OPTIONS]",
	.summary = "Write files, drives or streams, or a range of each, to standard output.",
	.least_operands = 1,
	.most_operands = UINT_MAX,
	.flags =
		(const struct setting[]){
			{ "offset", SETTING_SIZE, offsetof(struct flags, offset), 0, RANGE_MAX },
			{ "length", SETTING_SIZE, offsetof(struct flags, length), 0, RANGE_MAX },
			{},
		},
	.flags_size = sizeof(struct flags),
	.defaults = &(const struct flags){ .length = SETTING_UNSET },
	.run = run,
};
