libsystemd = dependency('libsystemd', required: get_option('systemd'))
server_dependencies = [
  figures,
  libsystemd,
  dependency('inih'),
  dependency('liburing', version: '>= 2.3'),
]

server_library = static_library('server',
  'export/catalog.c',
  'config.c',
  'export/describe.c',
  'io/courtesy.c',
  'io/descriptor.c',
  'io/disk.c',
  'export/identity.c',
  'io/block.c',
  'io/job.c',
  'io/read.c',
  'io/lease.c',
  'key_users.c',
  'limit.c',
  'export/listing.c',
  'export/order.c',
  'export/memo.c',
  'meter.c',
  'move.c',
  'export/path.c',
  'export/permissions.c',
  'placement.c',
  'export/presence.c',
  'privileges.c',
  'export/query.c',
  'relisten.c',
  'reload.c',
  'io/scheduler.c',
  'seating.c',
  'server.c',
  'service.c',
  'session.c',
  'settings.c',
  'export/space.c',
  'io/stand_in.c',
  'stats.c',
  'stream.c',
  'export/walk.c',
  'export/warmer.c',
  'worker.c',
  'export/xattrs.c',
  'zeros.c',
  c_args: libsystemd.found() ? '-DHAVE_SYSTEMD' : [],
  dependencies: server_dependencies,
)

server = declare_dependency(link_with: server_library, dependencies: server_dependencies)

install_data('penstockd.bash', rename: 'penstockd', install_dir: completion_dir)
# Not in /etc, where installing again would overwrite the one in use.
install_data('penstockd.conf', install_dir: get_option('datadir') / 'penstock')

if libsystemd.found()
  configure_file(input: 'penstockd.service.in', output: '@BASENAME@',
    configuration: {'bindir': bindir},
    install_dir: unit_dir,
  )
  install_data('penstockd.sysusers', rename: 'penstock.conf', install_dir: 'lib/sysusers.d')
endif
