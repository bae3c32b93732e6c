/*
 * libpenstock reads from a Penstock server without a mount, straight into the caller's memory.
 * libpenstock(3) is the manual.
 *
 * Errors. Calls return a negative errno, and leave one line for people in penstock_error(). The
 * library prints nothing, installs no signal handler and never exits. Signals interrupt no call. A
 * lost connection is no error: requests wait for the server, and fail with -ETIMEDOUT only after
 * the timeout option.
 *
 * Buffers. A read's buffer is the library's from penstock_submit() until penstock_reap() has handed
 * out its completion or penstock_queue_destroy() has returned; that of penstock_pread(), for the
 * call. After that nothing writes to it on that read's behalf, also if the read failed or timed
 * out. Only the bytes that a result counts are defined. Registered memory must stay mapped until it
 * is unregistered, and over RDMA the server has access to write to all of it. No other pointer is
 * kept beyond the call that got it.
 *
 * Threads. Any number of threads may use a server and its files at once. A queue and its streams
 * are for one thread at a time. The library has threads of its own, which block all signals.
 *
 * Fork. The parent is not disturbed. In the child, calls on what it inherited fail with -ECHILD,
 * and those that release something do nothing. The child may connect anew, but RDMA does not
 * survive a fork: if the parent had connected with any transport but tcp, the child gets TCP, or
 * -ECHILD if it insists on RDMA. So fork first and connect afterwards.
 */
#ifndef PENSTOCK_H
#define PENSTOCK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct penstock;
struct penstock_file;
struct penstock_queue;

const char *penstock_version(void);

/* What failed last in this thread, its cause and its remedy. Valid until the thread's next call. */
const char *penstock_error(void);

/* Servers */

/*
 * @source is HOST:/ or HOST:/PATH, and @options is as for penstock -o, or NULL. All paths below
 * start from the source, which is itself "".
 */
int penstock_connect(const char *source, const char *options, struct penstock **server);

/* Unregisters all memory. -EBUSY while a file or a queue remains. */
int penstock_disconnect(struct penstock *server);

/* "rdma", "tcp", or "none" while the server is away. */
const char *penstock_transport(const struct penstock *server);

/* Names */

enum {
	PENSTOCK_DRIVE = 1 << 0,
	PENSTOCK_STREAM = 1 << 1,
	PENSTOCK_TYPE_ONLY = 1 << 2 /* in a listing: ask penstock_lstat() for more than the type */
};

struct penstock_time {
	int64_t seconds, nanoseconds;
};

struct penstock_attributes {
	uint64_t size, blocks, inode;
	struct penstock_time accessed, modified, changed;
	uint32_t mode, links, owner, group; /* as in struct stat */
	uint64_t flags;
};

/* Symlinks are followed within the exports; lstat does not follow one at the end. */
int penstock_stat(struct penstock *server, const char *path,
		  struct penstock_attributes *attributes);
int penstock_lstat(struct penstock *server, const char *path,
		   struct penstock_attributes *attributes);

/* Stores the target with a NUL behind it, and returns its length. -ERANGE if that does not fit. */
int penstock_readlink(struct penstock *server, const char *path, char *target, size_t size);

/*
 * Calls @visit for each name in a directory but "." and "..", in no order. It may call the library.
 * If it returns anything but 0, the listing ends with that result.
 */
int penstock_list(struct penstock *server, const char *path,
		  int (*visit)(void *context, const char *name,
			       const struct penstock_attributes *attributes),
		  void *context);

/* Files */

/*
 * Opens a file or a drive; -ESPIPE for a stream. @attributes may be NULL. Reads give the bytes of
 * this very file, or -ESTALE.
 */
int penstock_open(struct penstock *server, const char *path, struct penstock_file **file,
		  struct penstock_attributes *attributes);

/* Reads that have been submitted go on. */
void penstock_close(struct penstock_file *file);

/*
 * Returns the number of bytes read, which is less than @length only at the end of the file. Any
 * buffer will do; one in registered memory saves a copy.
 */
int64_t penstock_pread(struct penstock_file *file, void *buffer, size_t length, uint64_t offset);

/* Memory */

/*
 * Makes memory usable for reads on all of the server's queues. Over RDMA this pins it, which is
 * slow and counts against the memlock limit: register a few large regions, once. -EEXIST if it
 * overlaps another.
 */
int penstock_register(struct penstock *server, void *base, size_t size);

/* -EBUSY while a read into the region has not been reaped. */
int penstock_unregister(struct penstock *server, void *base);

/* Queues */

/* The most reads that a queue holds between submit and reap. */
#define PENSTOCK_QUEUE_MAX 65536

struct penstock_read {
	struct penstock_file *file;
	void *buffer;            /* all @length bytes of it within one registered region */
	uint64_t length, offset; /* any size and alignment */
	uint64_t tag;            /* the caller's own */
};

struct penstock_completion {
	uint64_t tag;
	int64_t result; /* as from penstock_pread() */
};

/* A queue has its own connections, and keeps as much in flight as the depth option allows. */
int penstock_queue_create(struct penstock *server, struct penstock_queue **queue);

/* Ends its reads, without completions, and its streams. */
void penstock_queue_destroy(struct penstock_queue *queue);

/* A descriptor that is readable while completions wait. Only poll it; the queue closes it. */
int penstock_queue_fd(struct penstock_queue *queue);

/*
 * Starts all the reads or, on an error, none. Each gets exactly one completion. -EFAULT: a buffer
 * is not registered. -EAGAIN: reap first.
 */
int penstock_submit(struct penstock_queue *queue, const struct penstock_read *reads,
		    unsigned count);

/*
 * Stores up to @capacity completions, in the order in which reads ended, and returns how many.
 * Waits for the first up to @milliseconds, or without limit if that is negative, unless the queue
 * is empty. penstock_error() describes the last of them that failed.
 */
int penstock_reap(struct penstock_queue *queue, struct penstock_completion *completions,
		  unsigned capacity, int milliseconds);

/* Streams */

/*
 * Claims a stream for @queue; -EBUSY if it has had a reader. Its reads go to that queue, with
 * offset 0, and complete in order, each with what the producer had ready, up to 1 MiB. 0 is the
 * end. They wait for the producer without limit, and fail with -ECONNRESET if the connection does.
 */
int penstock_open_stream(struct penstock_queue *queue, const char *path,
			 struct penstock_file **stream);

/*
 * Tells the server that every byte is where it belongs. It gives its verdict when the queue is
 * destroyed: without this call, that the stream has failed.
 */
int penstock_finish_stream(struct penstock_queue *queue, struct penstock_file *stream);

#ifdef __cplusplus
}
#endif

#endif
