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
  'base/clock.c',
  'base/cpus.c',
  'base/log.c',
  'base/loop.c',
  'base/setting.c',
  'base/share.c',
  'base/sysfs.c',
  'link/link.c',
  'link/memory.c',
  'link/rdma.c',
  'link/rdma_queue.c',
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
