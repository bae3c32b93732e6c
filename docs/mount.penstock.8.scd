mount.penstock(8)

# NAME

mount.penstock - mount the exports of a Penstock server

# SYNOPSIS

*mount -t penstock* _HOST_:/[_PATH_] _DIR_ [*-o* _OPTIONS_]

# DESCRIPTION

*mount*(8) runs this helper for the type *penstock*, also from _/etc/fstab_,
systemd and autofs. It does what *penstock mount* does, with the options in
*penstock*(1), except that *wait* defaults to 80 seconds. The mount logs to
syslog, and shows with the type *fuse.penstock*.

A mount is always *ro*, *nosuid* and *nodev*. Of the generic options, *noexec*
has its effect, and those for *mount*(8) and systemd, such as *\_netdev*, *nofail*,
*noauto* and *x-systemd.automount*, pass. With *remount* it does what
*penstock remount* does; *mount*(8) finds it as *mount.fuse.penstock* for that.

Of the flags that *mount*(8) passes, *-f* checks the arguments and mounts
nothing; *-n*, *-s*, *-t* and *-v* change nothing.

# AFTER A CRASH

A mount outlives the death of either of its two processes. If both die, it
gives ENOTCONN. Mounting again replaces it;
*mount -a* skips it as mounted, so name _DIR_. Files must be opened again.

*penstock-mount@.service* does this by itself. Its instance is a mount point
that _/etc/fstab_ lists with *noauto*, escaped by *systemd-escape --path*. It
tries until the server answers.

# EXIT STATUS

0 done, 1 wrong usage, 32 failed.

# SEE ALSO

*penstock*(1), *mount*(8), *fstab*(5), *systemd.mount*(5)
