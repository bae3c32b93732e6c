/* A file that has grown costs a read of one byte, and a short-lived thread. */
#include "client/mount/resize.h"

#include <errno.h>
#include <unistd.h>

#include "client/mount/call.h"
#include "client/mount/file.h"
#include "proto/base/cpus.h"

struct growth {
	struct resize resize;
	char last_byte;
	size_t fetched; /* without it, the kernel learns the size when it asks again */
};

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
		fuse_lowlevel_notify_inval_inode(mount->session, (uintptr_t)inode,
						 (off_t)inode->size, 0);
		fuse_lowlevel_notify_store(mount->session, (uintptr_t)inode,
					   (off_t)resize->attributes.size - 1, &last, 0);
		inode->size = resize->attributes.size;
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

	/* First, so that a page is whole when it is read again. */
	file_extend(mount, inode, size);
	if (!S_ISREG(inode->type) || size <= inode->size) {
		inode->size = size;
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

void resizes_finish(struct mount *mount)
{
	mount->stopping = true;
	while (mount->growing) {
		watchdog_fail_all(&mount->watchdog);
		usleep(1000);
	}
}
