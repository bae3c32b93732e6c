/* A file that has grown costs a read of one byte and a short-lived thread; a cut one, a lock. */
#include "client/fs/resize.h"

#include <errno.h>
#include <unistd.h>

#include "client/fs/call.h"
#include "client/fs/file.h"
#include "proto/base/cpus.h"

struct growth {
	struct resize resize;
	char last_byte;
	size_t fetched; /* without it, the kernel learns the size when it asks again */
};

/* Needs the lock of the inodes. For a size that is no larger than the one before. */
static void tell(const struct resize *resize)
{
	resize->inode->size = MIN(resize->inode->size, resize->attributes.size);
	ending_told(&resize->inode->ending, resize->attributes.size,
		    fuse_req_ctx(resize->request)->pid, clock_now());
}

/* No READ that comes before @until may report a cut. */
static void force_ending(struct mount *mount, struct inode *inode, uint64_t size, uint64_t until)
{
	pthread_mutex_lock(&mount->inodes.lock);
	ending_forced(&inode->ending, size, until);
	pthread_mutex_unlock(&mount->inodes.lock);
}

void resize_expire(struct mount *mount, struct inode *inode)
{
	force_ending(mount, inode, inode->readable, NEVER);
	fuse_lowlevel_notify_inval_inode(mount->session, (uintptr_t)inode, -1, 0);
	force_ending(mount, inode, inode->readable, clock_now());
}

static void *grow(void *argument)
{
	struct growth *growth = argument;
	struct resize *resize = &growth->resize;
	struct mount *mount = fuse_req_userdata(resize->request);
	struct inode *inode = resize->inode;
	/* The byte that one stores may end a page in zeros, which the next has to drop. */
	pthread_mutex_t *lock = &mount->growth_locks[inode->identity.bytes[0] % OPEN_LOCKS];
	struct fuse_bufvec last = FUSE_BUFVEC_INIT(growth->fetched);

	last.buf[0].mem = &growth->last_byte;
	pthread_mutex_lock(lock);
	if (resize->attributes.size > inode->size) {
		force_ending(mount, inode, resize->attributes.size, NEVER);
		fuse_lowlevel_notify_inval_inode(mount->session, (uintptr_t)inode,
						 (off_t)inode->size, 0);
		fuse_lowlevel_notify_store(mount->session, (uintptr_t)inode,
					   (off_t)resize->attributes.size - 1, &last, 0);
		inode->size = resize->attributes.size;
		force_ending(mount, inode, resize->attributes.size, clock_now());
	} else { /* another has been quicker, and the kernel may yet take our answer */
		pthread_mutex_lock(&mount->inodes.lock);
		tell(resize);
		pthread_mutex_unlock(&mount->inodes.lock);
	}
	pthread_mutex_unlock(lock);
	resize->answer(mount, resize);
	free(growth);
	mount->growing--;
	return NULL;
}

static void last_byte_fetched(struct call *call, fuse_req_t request)
{
	struct mount *mount = this_worker->mount;
	struct growth *growth;
	pthread_t thread;

	mount->growing++;
	growth = mount->stopping ? NULL : malloc(sizeof(*growth));
	if (growth) {
		*growth = (struct growth){ call->resize, *(char *)call->request.buffer,
					   call->request.error ? 0 : call->request.received };
		if (!thread_start(&thread, "growth", CPU_ANY, grow, growth)) {
			pthread_detach(thread);
			return;
		}
	}
	free(growth);
	fuse_reply_err(request, mount->stopping ? ENOTCONN : ENOMEM);
	mount->growing--;
}

void resize_start(struct resize *resize)
{
	struct mount *mount = this_worker->mount;
	uint64_t size = resize->attributes.size;
	struct inode *inode = resize->inode;
	struct call *call;
	bool grown;

	/* First, so that a page is whole when it is read again. */
	file_extend(mount, inode, size);
	pthread_mutex_lock(&mount->inodes.lock);
	grown = S_ISREG(inode->type) && size > inode->size;
	if (!grown)
		tell(resize);
	pthread_mutex_unlock(&mount->inodes.lock);

	if (!grown) {
		resize->answer(mount, resize);
	} else if ((call = call_create(resize->request, WIRE_READ, inode, NULL,
				       last_byte_fetched))) {
		call->resize = *resize;
		call->request.flags = 0;
		call->request.offset = size - 1;
		call->request.length = 1;
		call_start(call, resize->request);
	}
}

void resize_note_direct_read(struct mount *mount, struct inode *inode, pid_t thread)
{
	pthread_mutex_lock(&mount->inodes.lock);
	ending_told(&inode->ending, inode->size, thread, clock_now());
	pthread_mutex_unlock(&mount->inodes.lock);
}

bool resize_admit_cut(struct inode *inode, const struct asker *asker, uint64_t offset,
		      uint64_t length, uint64_t end)
{
	bool taken = ending_was_taken(&inode->ending, asker->thread, asker->asked_at);

	if (offset <= inode->size && inode->size <= end) /* the end that the kernel was told */
		return taken || inode->ending.size <= end;
	/* Refused more, the kernel goes on page by page, and so finds the true end first. */
	if (!taken || length > (uint64_t)getpagesize())
		return false;
	inode->size = MIN(inode->size, end);
	ending_told(&inode->ending, end, 0, clock_now());
	return true;
}

void resizes_finish(struct mount *mount)
{
	mount->stopping = true;
	while (mount->growing) {
		watchdog_fail_all(&mount->watchdog);
		usleep(1000);
	}
}
