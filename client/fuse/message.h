/* Messages between a mount's processes and its commands: a text, and perhaps descriptors. */
#pragma once

#include "client/fuse/holdings.h"

struct message {
	int error;
	char text[OPTIONS_TEXT_MAX];
	int fds[HOLDINGS_MAX]; /* the receiver's to close */
	unsigned fd_count;
};

/* Both ends are sockets of type SOCK_SEQPACKET. */
int message_send(int socket, int error, const char *text, const int *fds, unsigned fd_count);
/* -EPIPE at the end, and -ETIMEDOUT after @patience, unless that is 0. */
int message_receive(int socket, struct message *message, uint64_t patience);
