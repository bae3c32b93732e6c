/*
 * An abstract socket needs no writable place and leaves nothing behind. Anybody may take such a
 * name, so ours has a random end, and a caller believes only a socket of the mount's owner.
 */
#include "client/fuse/control.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#define NAME_START "penstock/%u:%u/"
#define NOBODY ((uid_t)-1)

static int open_socket(dev_t device, uint64_t suffix, bool listening)
{
	struct sockaddr_un address = { AF_UNIX };
	socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 +
			 sprintf(address.sun_path + 1, NAME_START "%" PRIx64, major(device),
				 minor(device), suffix);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;

	if (fd < 0)
		return -errno;
	if (listening ? !bind(fd, (void *)&address, size) && !listen(fd, SOMAXCONN)
		      : !connect(fd, (void *)&address, size))
		return fd;
	error = -errno;
	close(fd);
	return error;
}

static uid_t peer_of(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) ? NOBODY : peer.uid;
}

int control_listen(dev_t device)
{
	uint64_t suffix;

	return getentropy(&suffix, sizeof(suffix)) ? -errno : open_socket(device, suffix, true);
}

int control_accept(int listener)
{
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		return -errno;
	if (peer_of(fd) == 0 || peer_of(fd) == geteuid())
		return fd;
	close(fd);
	return -EPERM;
}

static uid_t owner_of(dev_t device)
{
	FILE *table = fopen("/proc/self/mountinfo", "re");
	char *line = NULL, wanted[32], found[32];
	uid_t owner = NOBODY;
	size_t size = 0;

	sprintf(wanted, "%u:%u", major(device), minor(device));
	while (table && getline(&line, &size, table) > 0) {
		const char *type = strstr(line, " - fuse.penstock ");
		const char *user = type ? strstr(strrchr(type, ' '), "user_id=") : NULL;

		if (user && sscanf(line, "%*s %*s %31s", found) == 1 && !strcmp(found, wanted))
			owner = strtoul(user + strlen("user_id="), NULL, 10);
	}
	free(line);
	if (table)
		fclose(table);
	return owner;
}

int control_connect(dev_t device)
{
	uid_t owner = owner_of(device);
	char *line = NULL, start[48];
	int fd = -ENOENT;
	size_t size = 0;
	FILE *sockets;

	if (owner == NOBODY)
		return -ENOTTY;
	if (geteuid() && geteuid() != owner)
		return -EPERM;
	sockets = fopen("/proc/net/unix", "re");
	sprintf(start, " @" NAME_START, major(device), minor(device));
	while (fd < 0 && sockets && getline(&line, &size, sockets) > 0) {
		const char *name = strstr(line, start);

		fd = name ? open_socket(device, strtoull(name + strlen(start), NULL, 16), false)
			  : fd;
		if (fd >= 0 && peer_of(fd) != owner) {
			close(fd);
			fd = -ENOENT;
		}
	}
	free(line);
	if (sockets)
		fclose(sockets);
	return fd < 0 ? -ENOENT : fd;
}
