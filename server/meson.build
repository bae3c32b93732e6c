server_dependencies = [proto, json_c, dependency('liburing', version: '>= 2.3')]

server_library = static_library('server',
  'catalog.c',
  'describe.c',
  'descriptor.c',
  'disk.c',
  'identity.c',
  'job.c',
  'listing.c',
  'placement.c',
  'pool.c',
  'query.c',
  'scheduler.c',
  'server.c',
  'session.c',
  'settings.c',
  'stats.c',
  'stream.c',
  'worker.c',
  dependencies: server_dependencies,
)

server = declare_dependency(link_with: server_library, dependencies: server_dependencies)
