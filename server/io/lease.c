/* The kernel refuses a read lease while the file is open, or mapped shared, for writing. */
#include "server/io/lease.h"

#include <errno.h>
#include <fcntl.h>

static int probe(int fd)
{
	if (fcntl(fd, F_SETLEASE, F_RDLCK))
		return -errno;
	fcntl(fd, F_SETLEASE, F_UNLCK);
	return 0;
}

static void explain_refusal(const struct export *export, int error)
{
	if (atomic_exchange(&((struct export *)export)->leases_refused, true))
		return;
	log_line("%s: cannot tell whether a file has a writer, so clients may keep bytes from the "
		 "middle of a write that lasts over 2 s; %s",
		 export->name,
		 error == -EACCES ? "give the server CAP_LEASE, or replace files by renaming"
				  : "leases do not work here, so replace files by renaming");
}

/* A writer who comes after the probe gives the file a new version with its first write. */
bool lease_finds_writer(const struct export *export, struct descriptor *descriptor,
			const struct description *description)
{
	uint64_t version = wire_version(&description->attributes);
	int error;

	if (descriptor->probed_version == version)
		return false;
	error = description->volume.remote_leases ? -EINVAL : probe(descriptor->fd);
	if (error == -EAGAIN || error == -ENOMEM)
		return true;
	if (error && export->kind == EXPORT_TREE)
		explain_refusal(export, error);
	/* Elsewhere the page cache shares blocks, or asking for the version could block. */
	if (!error && descriptor->method == READ_DIRECT && descriptor->local) {
		descriptor->settled_size = description->attributes.size;
		descriptor->settled_version = version;
	}
	descriptor->probed_version = version;
	return false;
}
