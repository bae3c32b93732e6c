proto_dependencies = [
  dependency('threads'),
  dependency('libibverbs'),
  dependency('librdmacm'),
  dependency('libcrypto'),
  dependency('libisal'),
  dependency('numa'),
  meson.get_compiler('c').find_library('m'),
]

proto_library = static_library('proto',
  'auth.c',
  'key.c',
  'wire.c',
  'base/address.c',
  'base/arena.c',
  'base/cgroup.c',
  'base/clock.c',
  'base/cpus.c',
  'stats/histogram.c',
  'base/log.c',
  'base/loop.c',
  'base/nic.c',
  'base/pool.c',
  'base/setting.c',
  'base/share.c',
  'base/spool.c',
  'base/sysfs.c',
  'stats/tally.c',
  'base/text.c',
  'link/link.c',
  'link/memory.c',
  'link/rdma.c',
  'link/rdma_gate.c',
  'link/rdma_queue.c',
  'link/rdma_resolve.c',
  'link/tcp.c',
  include_directories: root,
  dependencies: proto_dependencies,
  gnu_symbol_visibility: 'hidden',
)

proto = declare_dependency(
  link_with: proto_library,
  include_directories: root,
  dependencies: proto_dependencies,
)

# Apart, so that libpenstock needs no json-c.
figures = declare_dependency(
  link_with: static_library('figures', 'stats/figures.c', 'stats/figures_json.c',
    dependencies: [proto, json_c],
  ),
  dependencies: [proto, json_c],
)
