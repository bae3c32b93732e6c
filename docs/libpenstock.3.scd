libpenstock(3)

# NAME

libpenstock - read from a Penstock server without a mount

# SYNOPSIS

```
#include <penstock.h>

cc program.c $(pkg-config --cflags --libs penstock)
```

# DESCRIPTION

libpenstock reads the drives, files and streams of a *penstockd* straight into
the caller's memory, over RDMA or TCP. It needs no privilege. It reconnects,
uses several rails and checks checksums as a mount does, and caches nothing. It
prints nothing, installs no signal handler and never exits. Signals interrupt no
call.

Calls return a negative errno if they fail.

```
const char *penstock_error(void);
const char *penstock_version(void);
```

*penstock_error*() gives one line on what failed last in this thread, with cause
and remedy. It is valid until the thread's next call.

## Servers

```
int penstock_connect(const char *source, const char *options,
                     struct penstock **server);
int penstock_disconnect(struct penstock *server);
const char *penstock_transport(const struct penstock *server);
```

_source_ is HOST:/ or HOST:/PATH. The paths of all other calls start there, and
"" is the source itself. _options_ is NULL or a list as for *penstock -o*, of
which *transport*, *port*, *key*, *rail*, *tos*, *checksum*, *timeout*, *poll*
and *depth* apply. The server must be up to connect and to create a queue.

*penstock_disconnect*() unregisters all memory. *penstock_transport*() gives
"rdma", "tcp", or "none" while the server is away.

## Names

```
int penstock_stat(struct penstock *server, const char *path,
                  struct penstock_attributes *attributes);
int penstock_lstat(struct penstock *server, const char *path,
                   struct penstock_attributes *attributes);
int penstock_readlink(struct penstock *server, const char *path,
                      char *target, size_t size);
int penstock_list(struct penstock *server, const char *path,
        int (*visit)(void *context, const char *name,
                     const struct penstock_attributes *attributes),
        void *context);
```

Symlinks are followed as long as they stay within the exports. The attributes
are those of *stat*(2), and _flags_: *PENSTOCK_DRIVE*, *PENSTOCK_STREAM* and, in
a listing, *PENSTOCK_TYPE_ONLY* where *penstock_lstat*() must be asked for more
than the type. *penstock_readlink*() ends the target with a NUL and returns its
length.

_visit_ is called for each name but "." and "..", in no order, and may call the
library. Any result of it but 0 ends the listing and is returned.

## Files

```
int penstock_open(struct penstock *server, const char *path,
                  struct penstock_file **file,
                  struct penstock_attributes *attributes);
void penstock_close(struct penstock_file *file);
int64_t penstock_pread(struct penstock_file *file, void *buffer,
                       size_t length, uint64_t offset);
```

_attributes_ may be NULL. A read may have any size and alignment, and is short
only at the end of the file. *penstock_pread*() takes any buffer; unless that is
registered, it copies. Submitted reads go on after *penstock_close*().

## Memory

```
int penstock_register(struct penstock *server, void *base, size_t size);
int penstock_unregister(struct penstock *server, void *base);
```

A registered region serves all queues of the server, and must stay mapped until
it is unregistered. Over RDMA it is pinned, counts against RLIMIT_MEMLOCK once
for each NIC, and the server has access to write to all of it. Register a few
large regions, once, best in huge pages. There is room for 224.

## Queues

```
struct penstock_read {
    struct penstock_file *file;
    void *buffer;
    uint64_t length, offset, tag;
};
struct penstock_completion {
    uint64_t tag;
    int64_t result;
};

int penstock_queue_create(struct penstock *server,
                          struct penstock_queue **queue);
void penstock_queue_destroy(struct penstock_queue *queue);
int penstock_submit(struct penstock_queue *queue,
                    const struct penstock_read *reads, unsigned count);
int penstock_reap(struct penstock_queue *queue,
                  struct penstock_completion *completions,
                  unsigned capacity, int milliseconds);
int penstock_queue_fd(struct penstock_queue *queue);
```

A queue has its own connections. It cuts reads at each MiB of the file, and
keeps *depth* of these pieces in flight, also while the caller does other work.

*penstock_submit*() starts all of the reads or none. Each buffer must lie within
one registered region. Each read gets exactly one completion, with its _tag_ and
a _result_ as from *penstock_pread*().

*penstock_reap*() returns the number of completions stored. Unless the queue is
empty, it waits for the first up to _milliseconds_, or without limit if that is
negative. *penstock_error*() describes the last of them that failed.

*penstock_queue_fd*() returns a descriptor for *poll*(2) that is readable while
completions wait. It belongs to the queue. Waiting on it costs a wake-up more
than waiting in *penstock_reap*().

*penstock_queue_destroy*() ends all reads, without completions.

## Streams

```
int penstock_open_stream(struct penstock_queue *queue, const char *path,
                         struct penstock_file **stream);
int penstock_finish_stream(struct penstock_queue *queue,
                           struct penstock_file *stream);
```

A stream has one reader, once. Submit its reads, with offset 0, to the queue
that opened it. They wait for the producer without limit and complete in order,
each with what was ready, up to 1 MiB. 0 is the end. When every byte is where it
belongs, call *penstock_finish_stream*(). The server counts the stream as
delivered, or else as failed, when the queue is destroyed.

# BUFFERS

A read's buffer is the library's from *penstock_submit*() until its completion
has been reaped or *penstock_queue_destroy*() has returned. After that nothing
writes to it on that read's behalf, also if the read failed or timed out. Only
the bytes that a result counts are defined.

# THREADS

Any number of threads may use a server and its files at once. Up to 32 blocking
calls proceed side by side; over RDMA, as many as fit a quarter of
RLIMIT_MEMLOCK. A queue and its streams are for one thread at a time. The
library has a thread for each queue, which blocks all signals.

# FORK

The parent is not disturbed. In the child, calls on what it inherited fail with
*ECHILD*, and those that release something do nothing. The child may connect
anew. RDMA does not survive a fork, so if the parent had connected with any
*transport* but *tcp*, the child gets TCP, or *ECHILD* with *transport=rdma*.
Fork first and connect afterwards.

# ERRORS

Besides those of *open*(2) and *connect*(2):

*EAGAIN*
	The queue would hold more than *PENSTOCK_QUEUE_MAX* reads.

*EBUSY*
	The region has reads that are not reaped, the server has open files or
	queues, or the stream has had its reader.

*ECONNRESET*
	The connection of a stream was lost. It cannot be resumed.

*EEXIST*
	The region overlaps another.

*EFAULT*
	The buffer is not within one registered region.

*EIO*
	The server could not read, or the data kept failing its checksum.

*EKEYREJECTED*
	The two ends have different keys.

*ENOMEM*
	Often RLIMIT_MEMLOCK. *penstock_error*() names the figure needed.

*ESPIPE*
	The name is a stream's, or a stream was read like a file.

*ESTALE*
	The file was replaced or removed, and the server no longer has it open.

*ETIMEDOUT*
	The request has waited for as long as *timeout* allows.

*EXDEV*
	The path leads out of the exports.

# SEE ALSO

*penstock*(1), *penstockd*(8)
