penstock(1)

# NAME

penstock - mount and read the exports of a Penstock server

# SYNOPSIS

*penstock* _COMMAND_ [_ARGUMENT_]... [*-o* _OPTIONS_]

*penstock* [_COMMAND_] *--help* | *--version*

# DESCRIPTION

A source is _HOST_:/ for all exports of a server, _HOST_:/_NAME_ for one, or a
path within one. _HOST_ is a name, an IPv4 address or [_IPv6_].

# COMMANDS

*mount* _HOST_:/[_PATH_] _DIR_ [*-f*]
	Shows the source read-only at _DIR_, until it is unmounted or one of its two
	processes gets SIGTERM. It returns once the mount is usable and then logs to syslog;
	with *-f* it stays in the foreground. Root's mount is open to all local
	users under the server's owners and modes; a user's is for that user.

*remount* _DIR_
	Hands the mount at _DIR_ to this program while its readers go on. The
	_OPTIONS_ replace those of the same name; *immutable*, *noexec*, *uid*, *gid*
	and *mode* cannot change. If it fails, the old program serves on.

*cat* _HOST_:/_PATH_... [*--offset* _SIZE_] [*--length* _SIZE_]
	Writes files, drives or streams, or a range of each, to standard output.

*ls* _HOST_:/[_PATH_] [*-l*] [*-z*]
	Lists exports or a directory. *-l* adds details; *-z* ends names,
	unescaped, with NUL.

*bench* _HOST_:/[_PATH_]... [*--block* _SIZE_] [*--pattern* random|sequential] [*--seconds* _SECS_] [*--from* _N_] [*--json*]
	Times reads without a mount, doubling the number in flight from *--from*
	up to *depth*.

*stats* _DIR_|_HOST_:/ [*--json* | *--watch* | *--listen* _ADDR_:_PORT_] [*--interval* _SECS_]
	Shows the counters of a mount or a server: once, for scripts, live, or to
	Prometheus. Rates are taken over *--interval*, by default one second.

*doctor* [_HOST_:/]
	Checks this host, and the way to a server, for what makes Penstock slow or
	fail, and prints the command that fixes each finding.

*check* _HOST_:/[_PATH_]... [*--seconds* _SECS_] [*--link-speed* _MBITS_] [*--json*] [*--output* _FILE_]
	Checks the bytes, then times the link, the drives, the library and a
	temporary mount, each for *--seconds* (5), and names the first that reaches
	less than 85% of what those before it allow. The link is held against
	*--link-speed*, in Mb/s, by default the speed of this host's NICs. It reads
	up to 32 drives and files: those in each source, and a large file from each
	directory there. *--output* also writes the report to _FILE_; *--json* then
	applies to that file alone. It loads the server fully.

*keygen* _FILE_
	Writes a new key. It never overwrites.

# OPTIONS

*-o* takes a list with commas, and may be repeated. A backslash keeps a comma
within a value. A _SIZE_ is bytes, or ends in K, M, G or T, which are powers of
1024. _SECS_ may have a fraction.

## Reaching the server

*port*=_N_
	Default: 7440.

*key*=_FILE_
	Default: _/etc/penstock/key_ for root, and _$XDG_CONFIG_HOME/penstock/key_
	for others. A mount reads the file again at SIGHUP, and when its key is
	refused. It keeps the old key if the new one is unreadable or refused.

*transport*=auto|rdma|tcp
	*auto*, the default, prefers RDMA and says why when it takes TCP.

*rail*=_ADDR_[@_LOCAL_]
	One more address of the same server, and ours to reach it from; repeatable.

*tos*=_N_
	The traffic class in both directions, as lossless RoCE needs. Default: the
	system's.

*wait*=_SECS_
	How long mounting keeps trying while the server or the export is not up.
	Default: 0.

*timeout*=_SECS_
	How long a request waits before EIO, or SIGBUS under mmap; 0 is for ever.
	Default: 900, to outlast a reboot of the server.

*checksum*=auto|on|off
	CRC32C from the server's memory to the client's. *auto*, the default, is on
	for TCP and off for RDMA.

## Speed

*depth*=_N_
	Most reads of up to 1 MiB in flight, for the whole mount. Default: 64; for
	a mount on rails of over 100 Gb/s, what they carry in 4 ms, up to 1024.
	Unless it is given, a mount lets 20 or more small reads count as one.

*readahead*=_SIZE_
	Most that one stream reads ahead; 0 is off. By default it grows with need,
	up to *depth*. If neither option is given, the mount also holds a stream
	back where more would only queue, or would delay small reads of its export.
	Below 1M, nothing is fetched ahead for mappings and databases either.

*memory*=_SIZE_
	All data buffers. Default: 2M for each of *depth*, or what the memlock
	limit allows, and at most a quarter of the machine's or the cgroup's memory.
	Fast rails raise it to an eighth of that at most.

*threads*=_N_, *cpus*=_LIST_, *poll*=_USEC_
	Workers, their cores, and the longest that they spin before they sleep.
	Default: half of the usable cores, up to 8. A mount on fast rails takes up
	to 32, on the NUMA nodes of their NICs. *stats* shows what was chosen.

## What a mount shows

*cache*=auto|none|always
	Use of the page cache. With *auto*, the default, files in trees use it and
	drives stream past it.

*attr_timeout*=_SECS_
	How long names and attributes are trusted. Default: 1. An open sees the
	server's present contents and permissions all the same.

*negative_timeout*=_SECS_
	How long a name that was found missing is trusted to be so. Default: 0. A
	file that is created in that time may not open until it has passed.

*immutable*
	Trusts names, attributes and contents for ever.

*uid*=_N_, *gid*=_N_, *mode*=_OCTAL_
	The owner and the permission bits to show in place of the server's. With
	*mode*, ACLs do not count.

*noexec*
	Forbids running programs from the mount.

# EXIT STATUS

0 done, 1 failed, 2 wrong usage. *check* also gives 3 if a stage falls short,
and 4 if bytes were wrong or damaged.

# SEE ALSO

*mount.penstock*(8), *penstockd*(8), *libpenstock*(3)
