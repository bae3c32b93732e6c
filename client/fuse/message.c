/* A message is an error and a text. All versions that hand mounts to each other share this. */
#include "client/fuse/message.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

union rights {
	struct cmsghdr head;
	char space[CMSG_SPACE(HOLDINGS_MAX * sizeof(int))];
};

int message_send(int socket, int error, const char *text, const int *fds, unsigned fd_count)
{
	struct iovec parts[] = { { &error, sizeof(error) }, { (char *)text, strlen(text) } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts) };
	size_t size = fd_count * sizeof(*fds);
	union rights rights = { .space = {} };

	if (fd_count) {
		rights.head = (struct cmsghdr){ CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS };
		memcpy(CMSG_DATA(&rights.head), fds, size);
		message.msg_control = &rights;
		message.msg_controllen = CMSG_SPACE(size);
	}
	return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

int message_receive(int socket, struct message *message, uint64_t patience)
{
	struct iovec parts[] = { { &message->error, sizeof(message->error) },
				 { message->text, sizeof(message->text) - 1 } };
	union rights rights;
	struct msghdr received = { .msg_iov = parts,
				   .msg_iovlen = ARRAY_SIZE(parts),
				   .msg_control = &rights,
				   .msg_controllen = sizeof(rights) };
	ssize_t size;

	memset(message, 0, sizeof(*message));
	if (!TEMP_FAILURE_RETRY(poll(&(struct pollfd){ socket, POLLIN }, 1,
				     patience ? (int)(patience / MILLISECOND) : -1)))
		return -ETIMEDOUT;
	size = recvmsg(socket, &received, MSG_CMSG_CLOEXEC);
	if (size < 0 && errno == ECONNRESET) /* the other end has gone with ours unread */
		return -ECONNRESET;
	if (size < (ssize_t)sizeof(message->error))
		return -EPIPE;
	if (received.msg_controllen && rights.head.cmsg_type == SCM_RIGHTS) {
		message->fd_count = (rights.head.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds, CMSG_DATA(&rights.head), message->fd_count * sizeof(int));
	}
	return 0;
}
