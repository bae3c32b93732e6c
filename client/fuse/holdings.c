/* The estate is a sparse memory file. The descriptors stay open across exec(). */
#include "client/fuse/holdings.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/fuse/mount_point.h"

/* These catch a change that has forgotten the format's number. */
static const uint32_t sizes[] = { sizeof(struct estate), offsetof(struct node, name),
				  sizeof(struct handle) };

static int map_estate(struct holdings *holdings, struct failure *failure)
{
	holdings->estate = mmap(NULL, sizeof(struct estate), PROT_READ | PROT_WRITE, MAP_SHARED,
				holdings->fds[HOLDING_ESTATE], 0);
	if (holdings->estate == MAP_FAILED)
		return fail(failure, -errno, "cannot map the tables: %m");
	/* A core dump would give each hole a page. */
	madvise(holdings->estate, sizeof(struct estate), MADV_DONTDUMP);
	return 0;
}

int holdings_create(struct holdings *holdings, const char *source, struct failure *failure)
{
	int fd = memfd_create("estate", 0), error;

	*holdings = (struct holdings){ source, .fds = { fd }, .count = 1 };
	if (fd < 0 || ftruncate(fd, sizeof(struct estate)))
		return fail(failure, -errno, "cannot make the tables: %m");
	error = map_estate(holdings, failure);
	if (error)
		return error;
	holdings->estate->format = HOLDINGS_FORMAT;
	memcpy(holdings->estate->sizes, sizes, sizeof(sizes));
	return 0;
}

int holdings_add(struct holdings *holdings, int fd)
{
	int copy = dup(fd);

	if (copy < 0)
		return -errno;
	holdings->fds[holdings->count++] = copy;
	return 0;
}

int holdings_adopt(struct holdings *holdings, struct failure *failure)
{
	int error = map_estate(holdings, failure);
	const struct estate *estate = holdings->estate;

	if (error)
		return error;
	if (estate->format != HOLDINGS_FORMAT || memcmp(estate->sizes, sizes, sizeof(sizes)) != 0)
		return fail(
			failure, -EPROTO,
			"Penstock %s cannot read the mount's tables (format %u); unmount it and "
			"mount it again to change over",
			PENSTOCK_VERSION, estate->format);
	return 0;
}

/*
 * The kernel ends a connection when its last descriptor closes. But a thread that stores or drops
 * pages waits for them unkillably, and so keeps the descriptors of a process that was killed:
 *
 *	reader:  locks a page, sends READ ............ waits for ever
 *	worker:                  killed
 *	pool:    fuse_notify_store() waits for that page
 *
 * An abort fails that READ, which lets the thread go.
 */
void holdings_let_go(struct holdings *holdings, bool last_word)
{
	if (last_word && holdings->count > HOLDING_ABORT &&
	    write(holdings->fds[HOLDING_ABORT], "1", 1) < 0)
		log_line("cannot abort the connection to the kernel: %m");
	while (holdings->count > HOLDING_ABORT)
		close(holdings->fds[--holdings->count]);
}

/* While the connection stands, no other mount can have its device number. */
void holdings_unmount(struct holdings *holdings)
{
	struct pollfd connection = { holdings->fds[HOLDING_DEVICE] };
	const struct estate *estate = holdings->estate;
	bool mounted = holdings->count > HOLDING_DEVICE && !poll(&connection, 1, 0) &&
		       mount_point_device(estate->directory) == estate->device;

	holdings_let_go(holdings, true); /* first, so that the unmount waits for no answer */
	if (mounted)
		mount_point_detach(estate->directory);
}
