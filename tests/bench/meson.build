# The programs of paths.py. The scripts and wireless.c come first in the link, so the product's RDMA
# transport stays out.
instruments = [
  executable('wireless-penstockd', 'wireless.c', 'scripted_clients.c', '../../server/main.c',
    dependencies: server,
    build_by_default: false,
  ),
  executable('wireless-penstock', 'wireless.c', 'scripted_server.c', cli_sources,
    dependencies: [exporter, library_internals, mount],
    build_by_default: false,
  ),
  executable('lock-counting-penstock', 'wireless.c', 'scripted_server.c', 'count_locks.c', cli_sources,
    link_args: '-Wl,--wrap=lock_take,--wrap=lock_drop,--wrap=meter_served',
    dependencies: [exporter, library_internals, mount],
    build_by_default: false,
  ),
  executable('bare-ring', 'bare_ring.c', dependencies: server, build_by_default: false),
  executable('bare-fuse', 'bare_fuse.c', dependencies: [proto, fuse], build_by_default: false),
  executable('bare-remote', 'bare_remote.c', dependencies: proto, build_by_default: false),
  executable('load', 'load.c', dependencies: dependency('threads'), build_by_default: false),
  executable('array', 'array.c', dependencies: [proto, fuse], build_by_default: false),
  shared_module('count-verbs', 'count_verbs.c', name_prefix: '', build_by_default: false),
]

alias_target('instruments', penstock, penstockd, instruments)
