penstockd.conf(5)

# NAME

penstockd.conf - settings and exports of the Penstock server

# DESCRIPTION

An INI file in UTF-8, with lines of the form _NAME_ = _VALUE_. Values have no
quotes. A comment starts with *#* or *;* at the start of a line or after a blank.
A line holds 199 bytes besides its comment. Letter case matters only in paths
and in the names of exports. A relative path starts at the folder of this file.

## [server]

*listen*, *port*, *alias*, *key*, *transport*, *workers*, *cpus*, *memory* and
*hold* mean what the flags of *penstockd*(8) mean. Repeat a line to repeat a
flag.

## [export NAME]

*path*
	The drive, file, directory or FIFO.

*key*
	Optional: a key file that opens this export, beside the server's keys. Its
	holders see only the exports that have this key. Repeat the line to have
	an old and a new key.

# EXAMPLE

```
[server]
listen = 192.0.2.1

[export datasets]
path = /srv/datasets

[export scratch]
path = /dev/disk/by-id/nvme-MODEL_SERIAL
key = team.key
```

# SEE ALSO

*penstockd*(8)
