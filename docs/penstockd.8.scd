penstockd(8)

# NAME

penstockd - serve drives, directory trees and streams, read-only, over RDMA and TCP

# SYNOPSIS

*penstockd* [_OPTION_]... [_NAME_=]_PATH_...

*penstockd* [_OPTION_]... *--config* _FILE_

# DESCRIPTION

Each _PATH_ is an export. A block device or a regular file is a *drive*, a
directory is a *tree*, and a FIFO or *-* is a *stream*, which one *penstock cat*
reads once. _NAME_ defaults to the last part of _PATH_.

The server stays in the foreground and logs to standard error. One that has only
streams exits when they have been read.

# OPTIONS

*--config* _FILE_
	Settings and exports from a file; see *penstockd.conf*(5). A flag
	overrides the file, and a repeatable one adds to it.

*--listen* _ADDR_
	An address to listen on; repeatable. Default: all.

*--port* _N_
	The port, for RDMA and TCP alike. Default: 7440.

*--alias* _ADDR_:_PORT_
	An address that clients dial through NAT or a tunnel; repeatable. The
	server refuses a client that dialled neither its own address nor an alias.

*--key* _FILE_
	A key that opens every export; repeatable. Default: see FILES.

*--transport* auto|rdma|tcp
	*auto*, the default, serves TCP, and RDMA too where there is a device.
	A device that appears later is served within 5 s. With *rdma*, it must be
	there at the start. Either way, the server listens again by itself after an
	adapter is reset or a bond fails over.

*--workers* _N_
	Threads that serve reads. Default: one for each core in *--cpus*, or half
	of the usable cores, up to 8.

*--cpus* _LIST_
	Cores for the workers, such as 2-5,8. Default: on the NUMA nodes of the
	NICs that carry clients. Idle workers move there when clients come, unless
	*--listen* has named those NICs.

*--memory* _SIZE_
	All data buffers. Default: 128M for each worker, or what the memlock limit
	allows, and at most half of the machine's or the cgroup's memory.
	Seven eighths of it can keep blocks that several clients read, so it
	also sets how far those may lag behind each other and still share one read of
	the drive.

*--hold* _SECS_
	How long a file or an unfinished listing that nobody uses stays open; from
	1 to 86400. Mounts renew the files that they have open. Default: 30.

*--help*, *--version*

# SIGNALS

*SIGHUP*
	Reads the config file, the keys and _/etc/fstab_ again. Reads of exports
	that remain go on, files of removed exports are closed, and clients whose
	key is gone are dropped. If anything is wrong, the log says what and
	nothing changes. Settings other than exports and keys take a restart.

*SIGTERM*, *SIGINT*
	Ends the server. Mounts wait for it to come back.

# ABSENT EXPORTS

An export whose path is missing, or lies on a mount point in _/etc/fstab_ that
has nothing mounted, gives EIO until it is back. The others are served. Only a
missing _PATH_ on the command line keeps the server from starting.

# OPEN FILES

A file that a mount has open stays readable when it is renamed or deleted, since
the server holds it open. The server raises its limit of open files to the hard
limit, and uses most of it, up to 1048576, for that. When that is not enough it
first closes files that no mount has renewed. If it has to close others it says
so in the log and counts them in *held_files_closed*. Those can be opened again
only while they keep their path.

# PRIVILEGES

*CAP_LEASE*
	Lets the server see whether a file that it does not own has a writer.
	Without it, a mount may keep bytes from the middle of a write that lasts
	over 2 s. The service has it.

*CAP_SYS_ADMIN*
	Lets the server read and serve *trusted.\** attributes. Without them, an
	overlay whose layers lie on the mount shows deleted files. The service does
	not have it.

# FILES

_/etc/penstock/key_, or for users other than root _$XDG_CONFIG_HOME/penstock/key_
	The default key. Without *--config* the server makes it if it is missing.

_/etc/penstock/penstockd.conf_
	The config file of *penstockd.service*. The service runs as the user
	*penstock*, and makes _/etc/penstock/key_ at its first start.

# EXIT STATUS

0 done, 1 failed, 2 wrong usage.

# SEE ALSO

*penstockd.conf*(5), *penstock*(1), *mount.penstock*(8)
